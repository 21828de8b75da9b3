"""Compiles every Triton kernel for an H100, which needs no GPU, and prints each binary's size."""

import triton
from triton.backends.compiler import GPUTarget

from surround_ops.ray_cast import triton_kernels as rays
from surround_ops.trilinear import triton_kernels as lookup
from surround_ops.voxel_loss import triton_kernels as loss
from surround_ops.voxel_pool import triton_kernels as pool
from surround_ops.warp import triton_kernels as warp


def compile_for_sm90(kernel, types, warps=4, **constants):
    signature = dict(zip(kernel.arg_names, types.split(), strict=False)) | dict.fromkeys(
        constants, "constexpr"
    )
    source = triton.compiler.ASTSource(kernel, signature, constants)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps})
    print(kernel.__name__, len(built.asm["cubin"]))


if __name__ == "__main__":
    sizes, counted = pool.sizes(88, 80), loss.block_sizes(18, 1024)
    for real in ("*fp32", "*bf16", "*fp16"):
        for tile in pool.FORWARD_TILES[: None if real == "*bf16" else 1]:
            types = f"*fp32 {real} *i32 *i32 {real} i32 i32"
            compile_for_sm90(pool.pool_cells, types, tile.num_warps, **sizes, **tile.kwargs)
        for tile in pool.BACKWARD_TILES[: None if real == "*bf16" else 1]:
            types = f"{real} *fp32 {real} *i32 *fp32 {real} i32 i32"
            compile_for_sm90(
                pool.differentiate_pixel, types, tile.num_warps, **sizes, **tile.kwargs
            )
        compile_for_sm90(loss.tally_block, f"{real} *u8 *fp32 *fp32 *i32 i32", COPIES=16, **counted)
        compile_for_sm90(loss.differentiate_block, f"{real} *u8 *fp32 *fp32 {real} i32", **counted)
    types = "*i32 *fp32 *fp32 *fp32 *i64 i32 i32 i32 i32"
    compile_for_sm90(pool.locate_block, types, RAYS=704, BINS=88, SPLIT=2, BLOCK=pool.BLOCK)
    for real, channels in (("*u8", 3), ("*bf16", 96)):
        types = f"{real} *fp32 {real} i32 i32 i32 i32"
        compile_for_sm90(warp.warp_block, types, ROUNDING=0.5, **warp.block_sizes(channels))
    for backward, real in ((False, "*fp32"), (True, "*fp32"), (True, "*i64")):
        types = f"{real} *i64 *fp32 *fp32" + " i32" * 6
        compile_for_sm90(lookup.transfer_block, types, BACKWARD=backward, POINTS=64, CHANNELS=32)
    for truncate in (False, True):
        types = "*u8 *fp64 *fp64 *i64 *fp64 *fp64 i32 i32 i32 i32"
        compile_for_sm90(rays.cast_block, types, TRUNCATE=truncate, BLOCK=rays.RAYS_PER_BLOCK)
