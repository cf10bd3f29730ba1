"""Triton's interpreter stores bf16 values as integers, and its `tl.dot` multiplies those integers."""


def emulate_bf16_dot(monkeypatch):
    """Convert bf16 operands to fp32 first, which is exact, as tensor cores' products are."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    create_dot = InterpreterBuilder.create_dot

    def create_fp32_dot(builder, left, right, *arguments):
        operands = (builder.cast_impl(x, tl.float32) if x.dtype == tl.bfloat16 else x for x in (left, right))
        return create_dot(builder, *operands, *arguments)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", create_fp32_dot)
