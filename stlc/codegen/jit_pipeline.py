"""numba's compiler, with less work in it: a user's first command waits for every loop that it needs.

numba optimises each function three times and makes machine code of it, and does both again within each
caller. Here a helper stays as LLVM IR, and a loop is optimised once, with its helpers in it.

**An index never counts from the end** in compiled code: `row[-1]` is an error, and `row[i]` needs i >= 0.
Allowing for that at each access doubles the code. Like `jit_cache`, this builds on numba's private API.
"""

import operator
from copy import copy
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import config, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import LoweringError
from numba.core.lowering import Lower
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic
from numba.np.arrayobj import load_item, store_item

_CALLED_BY_PYTHON = "_ZN7cpython"  # how the name of such a wrapper starts

# For what no loop uses: closures, `with`, `isinstance`, expressions on whole arrays and numba's inlining.
_SKIPPED = {
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
}


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        is_helper = state.flags.no_cpython_wrapper and state.flags.no_cfunc_wrapper
        library = _HelperLibrary if is_helper else _LoopLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _remembering(state.typingctx)

        manager = DefaultPassBuilder.define_nopython_pipeline(state)
        manager.add_pass_after(_PlainBuiltins, untyped_passes.IRProcessing)
        # Without reference counts, nothing needs to know where a variable dies.
        skipped = _SKIPPED if state.flags.nrt else {*_SKIPPED, typed_passes.IRLegalization}
        manager.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if step not in skipped
        ]
        manager.finalize()
        return [manager]


@cache
def _remembering(context: Any) -> Any:
    """A typing context that types each operator once for each set of operands, and not at every use."""

    @cache
    def of_operator(function: Any, args: tuple[Any, ...]) -> Any:
        return context.resolve_function_type(function, args, {})

    def resolve(function: Any, args: Any, keywords: Any) -> Any:
        if isinstance(function, BuiltinFunctionType) and not keywords:
            return of_operator(function, tuple(args))
        return context.resolve_function_type(function, args, keywords)

    remembering = copy(context)
    remembering.resolve_function_type = resolve
    return remembering


def _extreme(is_beyond: Any) -> Any:
    @intrinsic
    def extreme(context: Any, left: Any, right: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return do_minmax(context, builder, signature.args, args, is_beyond)

        left, right = types.unliteral(left), types.unliteral(right)
        return context.unify_types(left, right)(left, right), write

    return extreme


_PLAIN = {("min", 2): _extreme(operator.lt), ("max", 2): _extreme(operator.gt), ("int", 1): cast_int}


@register_pass(mutates_CFG=False, analysis_only=False)
class _PlainBuiltins(FunctionPass):
    """numba would compile `min`, `max` and `int` as functions of their own, once for each type."""

    _name = "stlc_plain_builtins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                for callee in state.func_ir._definitions[call.func.name]:
                    if isinstance(callee, ir.Global) and not (call.vararg or call.kws):
                        callee.value = _PLAIN.get((callee.name, len(call.args)), callee.value)
        return True


@cache
def _overload_of(context: Any, op: Any, args: tuple[Any, ...]) -> tuple[Any, Any]:
    function = context.resolve_value_type(op)
    return function, function.get_call_type(context, args, {})


class _Lower(Lower):
    """Reads and writes an element of an array in a few instructions."""

    def lower_getitem(self, result_type: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        place = self._element(array, index)
        if place is None:
            return super().lower_getitem(result_type, expr, array, index, signature)
        kind = self.typeof(array.name)
        value = load_item(self.context, self.builder, kind, place)
        return self.context.cast(self.builder, value, kind.dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        place = self._element(array, index)
        if place is None:
            super().lower_setitem(array, index, value, signature)
        else:
            kind = self.typeof(array.name)
            store_item(self.context, self.builder, kind, self._cast_var(value, kind.dtype), place)

    def lower_binop(self, result_type: Any, expr: Any, op: Any) -> Any:
        """numba first tries three forms with a constant operand, which only a power has."""
        if op in (operator.pow, operator.ipow):
            return super().lower_binop(result_type, expr, op)
        signature = self.fndesc.calltypes[expr]
        operands = [self._cast_var(*each) for each in zip((expr.lhs, expr.rhs), signature.args)]
        function = _overload_of(self.context.typing_context, op, signature.args)
        value = self.context.get_function(*function)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def _element(self, array: Any, index: Any) -> Any:
        """Its address. None for a slice, an array that is not contiguous, or under NUMBA_BOUNDSCHECK."""
        kind, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, types.BaseTuple)
        parts = list(index_type) if is_tuple else [index_type]
        is_plain = isinstance(kind, types.Array) and kind.layout == "C" and kind.ndim == len(parts) > 0
        if config.BOUNDSCHECK or not (is_plain and all(isinstance(part, types.Integer) for part in parts)):
            return None
        if any(getattr(part, "literal_value", 0) < 0 for part in parts):
            raise LoweringError("an index cannot count from the end", self.loc)
        fields, indices = self.loadvar(array.name), self.loadvar(index.name)
        field = self.context.data_model_manager[kind].get_field_position
        offset = None
        for axis, part in enumerate(parts):
            along = builder.extract_value(indices, axis) if is_tuple else indices
            along = self.context.cast(builder, along, part, types.intp)
            if offset is not None:
                length = builder.extract_value(fields, [field("shape"), axis])
                along = builder.add(builder.mul(offset, length, flags=["nsw"]), along, flags=["nsw"])
            offset = along
        return builder.gep(builder.extract_value(fields, field("data")), [offset], inbounds=True)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "stlc_lowering"
    lowering_class = _Lower


class _LoopLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:  # a helper, which goes once it is inlined
                function.linkage = "internal"
            elif function.name.startswith(_CALLED_BY_PYTHON):  # it only unpacks arguments
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = True
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _HelperLibrary(_LoopLibrary):
    """It is linked into its callers, and never loaded on its own."""

    def _optimize_final_module(self) -> None:
        builder = llvm.create_pass_builder(self._codegen._tm, llvm.create_pipeline_tuning_options())
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """numba would write to a variable of the loaded code."""
        codegen = copy(self._codegen)
        codegen.set_env = lambda *_: None
        return codegen
