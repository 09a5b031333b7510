from kbench.emulate.inspect.accesses import widths_in_llvm, widths_in_ptx

PTX = """
.func helper(.param .b64 helper_param_0)
{
    ld.param.b64 %rd1, [helper_param_0];
    ld.global.b8 { %rs1 }, [ %rd1 + 0 ];
}
.visible .entry k(
    .param .u64 .ptr .global .align 1 k_param_0,
    .param .u32 k_param_1,
    .param .u64 .ptr .global .align 1 k_param_2,
    .param .u64 .ptr .global .align 1 k_param_3,
    .param .u64 .ptr .global .align 1 k_param_4
)
{
    ld.param.b64 %rd1, [k_param_0];
    ld.param.b64 %rd2, [k_param_2];
    ld.param.b64 %rd3, [k_param_3];
    cvt.u32.u64 %r1, %rd1;  // out's alignment only shifts a's address
    mad.wide.s32 %rd4, %r1, 2, %rd2;
$L__loop:
    @%p1 ld.global.L1::evict_first.v4.b32 { %r5, %r6, %r7, %r8 }, [ %rd9 + 0 ];
    mov.b64 %rd9, %rd4;
    ld.global.nc.b16 %rs2, [%rd4+2];
    // ld.global.v4.b64 { %rd5 }, [ %rd3 ];
    cp.async.ca.shared.global [ %r2 + 0 ], [ %rd3 + 0 ], 0x4, %r3;
    cp.async.commit_group;
    ld.shared.v4.b32 { %r5, %r6, %r7, %r8 }, [%r2];
    @!%p2 st.global.v2.b32 [ %rd1 + 0 ], { %r5, %r6 };
}
"""

LLVM = """
define amdgpu_kernel void @k(ptr addrspace(1) inreg captures(none) %0, i32 %1, ptr addrspace(1) %2, ptr addrspace(1) %3) {
  %4 = getelementptr i8, ptr addrspace(1) %2, i64 %9
  %5 = load <4 x half>, ptr addrspace(1) %4, align 8
  %6 = tail call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %0, i16 0, i64 2, i32 1)
  tail call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %5, ptr addrspace(8) %6, i32 %1, i32 0, i32 0)
  %7 = load i64, ptr addrspace(1) %3
  %8 = inttoptr i64 %7 to ptr addrspace(1)
  store i16 0, ptr addrspace(1) %8
  store <8 x i32> zeroinitializer, ptr addrspace(3) %10
}
declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) readonly, i32, i32, i32 immarg)
"""  # noqa: E501


def test_ptx():
    assert widths_in_ptx(PTX, ["out", "a", "b"]) == ({"a": 16, "b": 4, "?": 1}, {"out": 8})


def test_llvm():
    assert widths_in_llvm(LLVM, ["out", "a", "table"]) == ({"a": 8, "table": 8}, {"out": 16, "?": 2})
