//! Turns recorded code into a CubeCL kernel, and that into SPIR-V.

use std::collections::HashMap;

use cubecl::ir::ExpandValue;
use cubecl::prelude::*;
use cubecl::wgpu::SpirvCompiler;
use cubecl::{Compiler, VulkanCompilationOptions, WgpuCompilationOptions};

use super::code::{Action, Code, Infix, Kind, Step, Value};
use crate::program::Compare;

pub(super) const ENTRY_POINT: &str = "pass";

/// The kernel takes the addresses of its arguments from one uniform buffer.
pub(super) fn compile(code: &Code) -> Result<Vec<u32>, String> {
    let units = CubeDim::new_1d(code.units as u32);
    let settings = KernelSettings::new(units.into(), ExecutionMode::Unchecked, AddressType::U32);
    let mut builder = KernelBuilder::new(settings.kernel_name(ENTRY_POINT));
    let unshared = BufferCompilationArg { inplace: None };
    let argument = |kind: &Kind| match kind {
        Kind::F64 => <[f64] as LaunchArg>::expand(&unshared, &mut builder).expand,
        _ => <[u32] as LaunchArg>::expand(&unshared, &mut builder).expand,
    };
    let arguments = code.arguments.iter().map(argument).collect();
    let shared = Shared::<[f64]>::__expand_new_slice(&builder.scope, code.units).expand;
    Expansion { arguments, shared, results: HashMap::new() }.block(&builder.scope, &code.steps);
    let vulkan = VulkanCompilationOptions {
        max_spirv_version: (1, 5),
        max_vector_size: 4,
        ..Default::default()
    };
    let options = WgpuCompilationOptions {
        supports_u64: true,
        supports_vulkan_compiler: true,
        vulkan,
        ..Default::default()
    };
    let kernel = SpirvCompiler.compile(builder.build(), &options).map_err(|e| e.to_string())?;
    Ok(super::spirv::amended(&kernel.assembled_module))
}

struct Expansion {
    arguments: Vec<ExpandValue>,
    shared: ExpandValue,
    results: HashMap<Value, ExpandValue>,
}

/// Evaluates `$body` with `$T` as the one of these types that `$kind` names.
macro_rules! typed {
    ($kind:expr, $T:ident in $($name:ident $type:ty),* => $body:expr) => {
        match $kind {
            $(Kind::$name => {
                type $T = $type;
                $body.expand
            })*
            #[allow(unreachable_patterns)]
            kind => unreachable!("no variable of kind {kind:?} has this operation"),
        }
    };
    ($kind:expr, $T:ident => $body:expr) => {
        typed!($kind, $T in F64 f64, I64 i64, U32 u32, Bool bool => $body)
    };
}

impl Expansion {
    fn get<T>(&self, value: Value) -> NativeExpand<T> {
        NativeExpand::from(match value {
            Value::Constant(Kind::F64, bits) => f64::from_bits(bits).into(),
            Value::Constant(Kind::I64, bits) => bits.cast_signed().into(),
            Value::Constant(Kind::U32, bits) => (bits as u32).into(),
            Value::Constant(Kind::Bool, bits) => (bits != 0).into(),
            Value::Result(..) => self.results[&value],
        })
    }

    fn block(&mut self, scope: &Scope, steps: &[Step]) {
        for step in steps {
            match step.action {
                Action::If => {
                    if_expand(scope, self.get(step.args[0]), |scope| self.block(scope, &step.body));
                }
                Action::For => {
                    let [from, to, by] = [0, 1, 2].map(|arg| self.get::<u32>(step.args[arg]));
                    let range = range_stepped::expand(scope, from, to, by);
                    for_expand(scope, range, false, |scope, counter| {
                        self.results.insert(step.result, counter.expand);
                        self.block(scope, &step.body);
                    });
                }
                _ if self.effect(scope, step) => {}
                _ => _ = self.results.insert(step.result, self.value(scope, step)),
            }
        }
    }

    /// Adds the step if it has no result, and says whether it did.
    fn effect(&self, scope: &Scope, Step { action, args, .. }: &Step) -> bool {
        let write = |array: ExpandValue| {
            store::expand(scope, &mut array.into(), self.get(args[0]), self.get(args[1]));
        };
        match *action {
            Action::Store(argument) => write(self.arguments[argument]),
            Action::SetShared => write(self.shared),
            Action::Sync => sync_cube::expand(scope),
            Action::Set => {
                _ = typed!(kind(args[0]), T => {
                    let mut cell = self.get::<T>(args[0]);
                    cell.__expand_assign_method(scope, self.get(args[1]));
                    cell
                });
            }
            _ => return false,
        }
        true
    }

    fn value(&self, scope: &Scope, Step { action, args, result, .. }: &Step) -> ExpandValue {
        macro_rules! arg {
            ($position:literal) => {
                self.get(args[$position])
            };
        }
        let to = kind(*result);
        match *action {
            Action::Infix(op) if to == Kind::Bool => {
                logic::expand(scope, op, arg!(0), arg!(1)).expand
            }
            Action::Infix(op) if to == Kind::F64 => {
                strictly::expand(scope, op, arg!(0), arg!(1)).expand
            }
            Action::Infix(op) => {
                typed!(to, T in I64 i64, U32 u32 => integer::expand::<T>(scope, op, arg!(0), arg!(1)))
            }
            Action::Compare(op) => {
                typed!(kind(args[0]), T in F64 f64, U32 u32 => compare::expand::<T>(scope, op, arg!(0), arg!(1)))
            }
            Action::Neg if to == Kind::Bool => opposite::expand(scope, arg!(0)).expand,
            Action::Neg | Action::Abs | Action::Sqrt => {
                real::expand(scope, *action, arg!(0)).expand
            }
            Action::MulAdd => fma::expand::<f64>(scope, arg!(0), arg!(1), arg!(2)).expand,
            Action::Pick => typed!(to, T => select::expand::<T>(scope, arg!(0), arg!(1), arg!(2))),
            // CubeCL reads the source's type from the value itself.
            Action::Convert => typed!(to, T => T::__expand_cast_from::<u32>(scope, arg!(0))),
            Action::Reinterpret => typed!(to, T => T::__expand_reinterpret::<u32>(scope, arg!(0))),
            Action::Load(argument) => {
                typed!(to, T in F64 f64, U32 u32 => load::expand::<T>(scope, &self.arguments[argument].into(), arg!(0)))
            }
            Action::GetShared => load::expand::<f64>(scope, &self.shared.into(), arg!(0)).expand,
            Action::Unit | Action::CubeX | Action::CubeY => position::expand(scope, *action).expand,
            Action::Cell => typed!(to, T => self.get::<T>(args[0]).into_mut(scope)),
            Action::Get => typed!(to, T => self.get::<T>(args[0]).__expand_deref_method(scope)),
            _ => unreachable!("the step has no result"),
        }
    }
}

fn kind(value: Value) -> Kind {
    let (Value::Constant(kind, _) | Value::Result(kind, _)) = value;
    kind
}

/// CubeCL takes `x - x` to be zero even for a NaN, and fuses products into sums. It leaves
/// these forms alone.
#[cube]
fn strictly(#[comptime] op: Infix, a: f64, b: f64) -> f64 {
    match op {
        Infix::Add => a + b,
        Infix::Sub => a + -b,
        Infix::Mul => fma(a, b, comptime![-0.0f64].runtime()),
        _ => a / b,
    }
}

#[cube]
fn integer<I: Int>(#[comptime] op: Infix, a: I, b: I) -> I {
    match op {
        Infix::Add => a + b,
        Infix::Sub => a - b,
        Infix::Mul => a * b,
        Infix::Div => a / b,
        Infix::Rem => a % b,
        Infix::BitAnd => a & b,
        Infix::BitOr => a | b,
        Infix::BitXor => a ^ b,
        Infix::Shl => a << b,
        Infix::Shr => a >> b,
    }
}

#[cube]
fn logic(#[comptime] op: Infix, a: bool, b: bool) -> bool {
    match op {
        Infix::BitAnd => a && b,
        _ => a || b,
    }
}

#[cube]
fn opposite(a: bool) -> bool {
    !a
}

#[cube]
fn compare<N: Numeric>(#[comptime] op: Compare, a: N, b: N) -> bool {
    match op {
        Compare::Less => a < b,
        Compare::LessEqual => a <= b,
        Compare::Equal => a == b,
    }
}

#[cube]
fn real(#[comptime] action: Action, x: f64) -> f64 {
    match action {
        Action::Abs => x.abs(),
        Action::Sqrt => x.sqrt(),
        _ => -x,
    }
}

#[cube]
fn position(#[comptime] action: Action) -> u32 {
    match action {
        Action::CubeX => CUBE_POS_X,
        Action::CubeY => CUBE_POS_Y,
        _ => UNIT_POS_X,
    }
}

#[cube]
fn load<T: CubePrimitive>(array: &[T], at: u32) -> T {
    array[at as usize]
}

#[cube]
fn store(array: &mut [f64], at: u32, value: f64) {
    array[at as usize] = value;
}
