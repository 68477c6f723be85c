"""Diagnose a table of repair tickets, each of which records different things."""

from pathlib import Path

from pyarrow import csv

import jbn

here = Path(__file__).parent
net = jbn.read(here / "espresso.bif")
tickets = csv.read_csv(here / "espresso_cases.csv")

print(jbn.marginals(net, tickets, targets=["Scale", "Pump", "Beans"]), end="\n\n")

print("The most probable combination of faults:")
best = jbn.most_probable(net, tickets, targets=["Scale", "Pump", "Beans"]).data.to_frame()
for ticket, row in zip(tickets["ticket"], best.to_pylist(), strict=True):
    print(f"{ticket}: scale {row['Scale']}, pump {row['Pump']}, beans {row['Beans']}")
