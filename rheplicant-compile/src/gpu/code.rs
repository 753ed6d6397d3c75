//! Kernel code, written as ordinary Rust over variables that record what is done to them.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use crate::number::{Integer, Real};
use crate::program::{Compare, Indices};
use crate::schedule::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    F64,
    I64,
    U32,
    Bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    /// By its bits.
    Constant(Kind, u64),
    /// The result of the step with this number.
    Result(Kind, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Infix {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    Infix(Infix),
    Compare(Compare),
    Neg,
    Abs,
    Sqrt,
    MulAdd,
    Pick,
    /// To the step's kind, by value or by bits.
    Convert,
    Reinterpret,
    /// From the argument with this position.
    Load(usize),
    Store(usize),
    /// The unit's position in its cube, and the cube's along either side of the launch.
    Unit,
    CubeX,
    CubeY,
    /// A variable that can be assigned, with its first value.
    Cell,
    Get,
    Set,
    /// The memory that a cube's units share: one number for each.
    GetShared,
    SetShared,
    Sync,
    If,
    /// From, to and by. The result is the counter.
    For,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    pub action: Action,
    pub args: Vec<Value>,
    pub result: Value,
    pub body: Vec<Step>,
}

/// A kernel. It names no memory, so that programs can share it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Code {
    pub units: usize,
    pub arguments: Vec<Kind>,
    pub steps: Vec<Step>,
}

/// What a kernel reads or writes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Argument {
    /// Numbers, from an offset in a slot.
    Array(Slot, usize),
    Table(Indices),
}

#[derive(Default)]
struct Tape {
    /// The open blocks, each with the action that opened it.
    blocks: Vec<(Action, Vec<Step>)>,
    /// The open block that each step was put in.
    depths: Vec<usize>,
    /// With whether each is written.
    arguments: Vec<(Argument, bool)>,
}

thread_local! {
    static TAPE: RefCell<Tape> = RefCell::default();
}

/// Records `body` as a kernel of `units` units to a cube. Also gives its arguments, with whether
/// each is written.
pub(super) fn record(units: usize, body: impl FnOnce()) -> (Code, Vec<(Argument, bool)>) {
    TAPE.set(Tape { blocks: vec![(Action::If, Vec::new())], ..Tape::default() });
    body();
    let Tape { mut blocks, arguments, .. } = TAPE.take();
    let kind = |(argument, _): &(Argument, bool)| match argument {
        Argument::Array(..) => Kind::F64,
        Argument::Table(_) => Kind::U32,
    };
    let code =
        Code { units, arguments: arguments.iter().map(kind).collect(), steps: blocks.remove(0).1 };
    (code, arguments)
}

fn push<T: Scalar>(action: Action, args: &[Value]) -> Var<T> {
    use Action::*;
    TAPE.with_borrow_mut(|tape| {
        let inner = tape.blocks.len() - 1;
        // No kernel reads an array that it writes, so even a load can move out of a loop.
        let is_pure = !matches!(action, Store(_) | Cell | Get | Set | GetShared | SetShared | Sync);
        let is_local =
            |arg: &Value| matches!(*arg, Value::Result(_, id) if tape.depths[id] == inner);
        let moves = tape.blocks[inner].0 == For && is_pure && !args.iter().any(is_local);
        let (depth, result) =
            (inner - usize::from(moves), Value::Result(T::KIND, tape.depths.len()));
        tape.depths.push(depth);
        tape.blocks[depth].1.push(Step { action, args: args.to_vec(), result, body: Vec::new() });
        Var(result, PhantomData)
    })
}

fn block(action: Action, args: &[Value], body: impl FnOnce(Var<u32>)) {
    let result = TAPE.with_borrow_mut(|tape| {
        tape.depths.push(tape.blocks.len());
        tape.blocks.push((action, Vec::new()));
        Value::Result(Kind::U32, tape.depths.len() - 1)
    });
    body(Var(result, PhantomData));
    TAPE.with_borrow_mut(|tape| {
        let (inner, body) = (tape.blocks.len() - 1, tape.blocks.pop().map(|(_, steps)| steps));
        let step = Step { action, args: args.to_vec(), result, body: body.unwrap_or_default() };
        tape.blocks[inner - 1].1.push(step);
    });
}

pub(super) fn when(test: Var<bool>, body: impl FnOnce()) {
    block(Action::If, &[test.0], |_| body());
}

pub(super) fn for_each(from: Var<u32>, to: Var<u32>, by: usize, body: impl FnOnce(Var<u32>)) {
    block(Action::For, &[from.0, to.0, Var::from(by).0], body);
}

/// `usual`, unless `test` holds. `rare` runs only then.
pub(super) fn unless<T: Scalar>(
    test: Var<bool>,
    usual: Var<T>,
    rare: impl FnOnce() -> Var<T>,
) -> Var<T> {
    let cell = Cell::new(usual);
    when(test, || cell.set(rare()));
    cell.get()
}

/// The unit's position in its cube, and the cube's along each side of the launch.
pub(super) fn position() -> [Var<u32>; 3] {
    [Action::Unit, Action::CubeX, Action::CubeY].map(|action| push(action, &[]))
}

/// Waits for the other units of the cube.
pub(super) fn sync() {
    push::<bool>(Action::Sync, &[]);
}

pub(super) fn shared(unit: Var<u32>) -> Var<f64> {
    push(Action::GetShared, &[unit.0])
}

pub(super) fn share(unit: Var<u32>, value: Var<f64>) {
    push::<bool>(Action::SetShared, &[unit.0, value.0]);
}

impl Argument {
    fn position(&self, written: bool) -> usize {
        TAPE.with_borrow_mut(|Tape { arguments, .. }| {
            arguments.iter().position(|(known, _)| known == self).unwrap_or_else(|| {
                arguments.push((self.clone(), written));
                arguments.len() - 1
            })
        })
    }

    pub fn load(&self, at: Var<u32>) -> Var<f64> {
        push(Action::Load(self.position(false)), &[at.0])
    }

    pub fn store(&self, at: Var<u32>, value: Var<f64>) {
        push::<bool>(Action::Store(self.position(true)), &[at.0, value.0]);
    }
}

/// `table[at]`.
pub(super) fn look_up(table: &Indices, at: Var<u32>) -> Var<u32> {
    push(Action::Load(Argument::Table(table.clone()).position(false)), &[at.0])
}

#[derive(Clone, Copy)]
pub(super) struct Cell<T>(Var<T>);

impl<T: Scalar> Cell<T> {
    pub fn new(first: Var<T>) -> Self {
        Self(push(Action::Cell, &[first.0]))
    }

    pub fn get(self) -> Var<T> {
        push(Action::Get, &[self.0.0])
    }

    pub fn set(self, value: Var<T>) {
        push::<bool>(Action::Set, &[self.0.0, value.0]);
    }
}

pub(super) trait Scalar: Copy {
    const KIND: Kind;
}

/// A value of type `T` in the kernel that is being recorded.
#[derive(Clone, Copy)]
pub(super) struct Var<T>(Value, PhantomData<T>);

macro_rules! scalars {
    ($($T:ident $kind:ident $bits:expr;)*) => {$(
        impl Scalar for $T {
            const KIND: Kind = Kind::$kind;
        }

        impl From<$T> for Var<$T> {
            fn from(value: $T) -> Self {
                Self(Value::Constant(Kind::$kind, $bits(value)), PhantomData)
            }
        }
    )*};
}

scalars! {
    f64 F64 f64::to_bits;
    i64 I64 i64::cast_unsigned;
    u32 U32 u64::from;
    bool Bool u64::from;
}

/// Every size fits a word, since no array on the device has more values than that.
impl From<usize> for Var<u32> {
    fn from(value: usize) -> Self {
        (value as u32).into()
    }
}

impl<T: Scalar> Var<T> {
    pub fn compare(self, compare: Compare, other: impl Into<Self>) -> Var<bool> {
        push(Action::Compare(compare), &[self.0, other.into().0])
    }

    pub fn convert<U: Scalar>(self) -> Var<U> {
        push(Action::Convert, &[self.0])
    }

    fn infix(self, infix: Infix, other: Self) -> Self {
        push(Action::Infix(infix), &[self.0, other.0])
    }
}

impl Var<f64> {
    /// Whether it is known now to be zero.
    pub fn is_zero(self) -> bool {
        matches!(self.0, Value::Constant(_, bits) if f64::from_bits(bits) == 0.0)
    }
}

impl Var<bool> {
    pub fn pick<T: Scalar>(self, yes: Var<T>, no: Var<T>) -> Var<T> {
        push(Action::Pick, &[self.0, yes.0, no.0])
    }
}

impl Var<u32> {
    pub fn under(self, bound: impl Into<Self>) -> Var<bool> {
        self.compare(Compare::Less, bound)
    }
}

macro_rules! operators {
    ($T:ty: $($Trait:ident $method:ident),*) => {$(
        impl<R: Into<Self>> $Trait<R> for Var<$T> {
            type Output = Self;
            fn $method(self, other: R) -> Self {
                self.infix(Infix::$Trait, other.into())
            }
        }
    )*};
}

operators!(f64: Add add, Sub sub, Mul mul, Div div);
operators!(i64: Add add, Sub sub, Mul mul, BitAnd bitand, BitOr bitor, BitXor bitxor);
operators!(u32: Add add, Sub sub, Mul mul, Div div, Rem rem, Shl shl, Shr shr);
operators!(u32: BitAnd bitand, BitOr bitor, BitXor bitxor);
operators!(bool: BitAnd bitand, BitOr bitor);

impl Shl<u32> for Var<i64> {
    type Output = Self;
    fn shl(self, by: u32) -> Self {
        self.infix(Infix::Shl, i64::from(by).into())
    }
}

impl Shr<u32> for Var<i64> {
    type Output = Self;
    fn shr(self, by: u32) -> Self {
        self.infix(Infix::Shr, i64::from(by).into())
    }
}

impl Neg for Var<f64> {
    type Output = Self;
    fn neg(self) -> Self {
        push(Action::Neg, &[self.0])
    }
}

impl Not for Var<bool> {
    type Output = Self;
    fn not(self) -> Self {
        push(Action::Neg, &[self.0])
    }
}

macro_rules! integers {
    ($($T:ty)*) => {$(
        impl Integer<$T> for Var<$T> {
            fn plus(self, other: impl Into<Self>) -> Self {
                self + other
            }

            fn minus(self, other: impl Into<Self>) -> Self {
                self - other
            }
        }
    )*};
}

integers!(i64 u32);

impl Real for Var<f64> {
    type Bits = Var<i64>;
    type Test = Var<bool>;

    fn mul_add(self, factor: Self, term: Self) -> Self {
        push(Action::MulAdd, &[self.0, factor.0, term.0])
    }

    fn abs(self) -> Self {
        push(Action::Abs, &[self.0])
    }

    fn sqrt(self) -> Self {
        push(Action::Sqrt, &[self.0])
    }

    fn copysign(self, sign: Self) -> Self {
        Self::from_bits((self.bits() & i64::MAX) | (sign.bits() & i64::MIN))
    }

    fn bits(self) -> Var<i64> {
        push(Action::Reinterpret, &[self.0])
    }

    fn from_bits(bits: Var<i64>) -> Self {
        push(Action::Reinterpret, &[bits.0])
    }

    fn below(self, other: impl Into<Self>) -> Var<bool> {
        self.compare(Compare::Less, other)
    }

    fn equals(self, other: impl Into<Self>) -> Var<bool> {
        self.compare(Compare::Equal, other)
    }

    fn pick(test: Var<bool>, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        test.pick(yes.into(), no.into())
    }
}
