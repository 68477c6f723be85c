"""The benchmarks' reader of compiled HLO, on programs that are small enough to count by eye."""

import pytest

from benchmarks.hlo import Cost, cost

COMPUTATIONS = """HloModule example, is_scheduled=true

%gathered (w: f32[1000,8], i: s32[4,1]) -> f32[4,8] {
  %w = f32[1000,8]{1,0} parameter(0)
  %i = s32[4,1]{1,0} parameter(1)
  %flat = f32[1000,8]{1,0} bitcast(%w)
  ROOT %rows = f32[4,8]{1,0} gather(%flat, %i), offset_dims={1}, slice_sizes={1,8}
}

%repeated (x: f32[4,8], many: s32[100,1]) -> f32[8] {
  %x = f32[4,8]{1,0} parameter(0)
  %many = s32[100,1]{1,0} parameter(1)
  %rows = f32[100,8]{1,0} gather(%x, %many), offset_dims={1}, slice_sizes={1,8}
  %zero = f32[] constant(0)
  ROOT %sum = f32[8]{0} reduce(%rows, %zero), dimensions={0}, to_apply=%add
}

%updated (w: f32[1000,8], x: f32[4,8], n: s32[]) -> f32[1000,8] {
  %w = f32[1000,8]{1,0} parameter(0)
  %x = f32[4,8]{1,0} parameter(1)
  %n = s32[] parameter(2)
  ROOT %new = f32[1000,8]{1,0} dynamic-update-slice(%w, %x, %n, %n)
}

%into_zeros (i: s32[4,1], x: f32[4,8]) -> f32[1000,8] {
  %i = s32[4,1]{1,0} parameter(0)
  %x = f32[4,8]{1,0} parameter(1)
  %zero = f32[] constant(0)
  %zeros = f32[1000,8]{1,0} broadcast(%zero), dimensions={}
  ROOT %new = f32[1000,8]{1,0} scatter(%zeros, %i, %x), to_apply=%add
}

%product (x: f32[4,8]) -> f64[4,4] {
  %x = f32[4,8]{1,0} parameter(0)
  %wide = f64[4,8]{1,0} convert(%x)
  ROOT %dot = f64[4,4]{1,0} dot(%wide, %wide), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}

%once (x: f32[4,8]) -> f32[4,8] {
  %x = f32[4,8]{1,0} parameter(0)
  ROOT %y = f32[4,8]{1,0} copy(%x), metadata={op_name="jit(f)/while(body)/copy"}
}

%twice (x: f32[4,8]) -> f32[4,8] {
  %x = f32[4,8]{1,0} parameter(0)
  %y = f32[4,8]{1,0} copy(%x)
  ROOT %z = f32[4,8]{1,0} sort(%y), dimensions={1}, to_apply=%less
}

ENTRY %main (w: f32[1000,8], x: f32[4,8], i: s32[4,1], many: s32[100,1], n: s32[]) -> f32[] {
  %w = f32[1000,8]{1,0} parameter(0)
  %x = f32[4,8]{1,0} parameter(1)
  %i = s32[4,1]{1,0} parameter(2)
  %many = s32[100,1]{1,0} parameter(3)
  %n = s32[] parameter(4)
"""
X = 4 * 8 * 4
"""The bytes of %x."""
LOOP = "f32[4,8]{1,0} while(%x), condition=%once, body=%twice"
GEMM = 'custom_call_target="__cublas$gemm", backend_config={"lhs_contracting_dimensions":["1"]}'

EXPECTED = {
    "(f32[4,8]{1,0}, /*index=1*/s32[]) tuple(%x, %n)": Cost(),
    "f32[4,8]{1,0} fusion(%w, %i), kind=kLoop, calls=%gathered": Cost(1, bytes=2 * X + 16),
    "f32[8]{0} fusion(%x, %many), kind=kInput, calls=%repeated": Cost(1, bytes=X + 400 + 32),
    "f32[1000,8]{1,0} fusion(%w, %x, %n), kind=kLoop, calls=%updated": Cost(1, bytes=2 * X),
    "f32[1000,8]{1,0} scatter(%w, %i, %x), to_apply=%add": Cost(1, bytes=3 * X + 16),
    "f32[1000,8]{1,0} fusion(%i, %x), kind=kInput, calls=%into_zeros": Cost(2, bytes=32_000 + X + 16),
    "f64[4,4]{1,0} fusion(%x), kind=kCustom, calls=%product": Cost(1, 1, bytes=X + 128, flops=256),
    f"(f32[4,4]{{1,0}}, s8[4096]{{0}}) custom-call(%x, %x), {GEMM}": Cost(1, bytes=X + 64, flops=256),
    LOOP + ', backend_config={"known_trip_count":{"n":"5"}}': Cost(10, bytes=20 * X),
    LOOP: Cost(4, unknown_loops=1, bytes=6 * X),
    "f32[4,8]{1,0} conditional(%n, %x, %x), branch_computations={%twice, %once}": Cost(2, conditionals=1, bytes=2 * X),
    "f32[4,8]{1,0} conditional(%n, %x, %x), true_computation=%once, false_computation=%twice": Cost(
        2, conditionals=1, bytes=2 * X
    ),
    "f32[4,8]{1,0} call(%x), to_apply=%twice": Cost(2, bytes=4 * X),
    "((f32[4,8]{1,0}), f32[4,8]{1,0}) async-start(%x), calls=%once": Cost(1, bytes=2 * X),
    "f32[4,8]{1,0} async-done(%x)": Cost(),
}


@pytest.mark.parametrize("instruction", EXPECTED)
def test_the_cost_of_one_instruction(instruction):
    assert cost(f"{COMPUTATIONS}  ROOT %result = {instruction}\n}}\n") == EXPECTED[instruction]


def test_a_line_that_is_not_understood_is_an_error():
    with pytest.raises(ValueError, match="not understood"):
        cost(f"{COMPUTATIONS}  ROOT %result\n}}\n")
