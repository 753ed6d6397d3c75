//! An operator of any type that is still a Burn module.
//!
//! `Module` is generic over visitors and tensor ranks, so it cannot be a trait object. Parameters
//! cross the boundary as `dyn Any`, and are recovered by trying each rank.

use std::any::Any;
use std::sync::Arc;

use burn::module::{
    Content, Devices, Flag, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper,
    ModuleVisitor, Param,
};
use burn::tensor::{Bool, Device, Int, Tensor};

use super::{Named, NoiseLaw, Operator, Precedence, unique_name, visit_paths};
use crate::{Result, State};

/// Any operator. Clones share it.
#[derive(Clone)]
pub struct AnyOperator(Arc<dyn Erased>);

impl AnyOperator {
    pub(super) fn new<T: Operator>(operator: T) -> Self {
        if let Some(erased) = (&operator as &dyn Any).downcast_ref::<Self>() {
            return erased.clone();
        }
        // Burn draws a layer's weights on first use, and that must not happen inside a trace.
        visit_paths(&operator, |_, _| {});
        Self(Arc::new(operator))
    }

    /// The operator, if it is a `T`.
    pub fn downcast<T: Operator>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// The type's name in lower case, less a trailing `operator`.
    pub fn default_name(&self) -> String {
        let path = self.0.type_name().split('<').next().unwrap_or_default();
        let name = path.rsplit("::").next().unwrap_or_default().to_lowercase();
        name.strip_suffix("operator").filter(|stem| !stem.is_empty()).unwrap_or(&name).to_owned()
    }
}

/// Gives each operator its default name; repeats get `_2`, `_3` and so on.
impl FromIterator<AnyOperator> for Named<AnyOperator> {
    fn from_iter<I: IntoIterator<Item = AnyOperator>>(operators: I) -> Self {
        operators.into_iter().fold(Self::default(), |mut named, operator| {
            named.push(
                unique_name(&operator.default_name(), |name| named.names().contains(&name)),
                operator,
            );
            named
        })
    }
}

#[derive(Clone, Copy)]
enum Change<'a> {
    Fork(&'a Device),
    ToDevice(&'a Device),
    Train,
    Valid,
    Materialize,
}

/// What a visitor or mapper is told.
enum Visit<'a> {
    Enter(&'a str, &'a str),
    Exit(&'a str, &'a str),
    /// An `Option<Param<_>>`, which a mapper replaces in place.
    Param(&'a mut dyn Any),
}

trait Erased: Any + Send + Sync + std::fmt::Debug {
    fn type_name(&self) -> &'static str;
    fn run(&self, state: &State) -> Result<State>;
    fn names(&self) -> [Option<&str>; 2];
    fn precedence(&self) -> Precedence;
    fn noise_law(&self) -> Option<NoiseLaw>;
    fn keeps_fractional(&self) -> bool;
    fn parts(&self) -> Vec<(String, AnyOperator)>;
    fn all_devices(&self, devices: Devices) -> Devices;
    fn changed(&self, change: Change) -> AnyOperator;
    fn visited(&self, visit: &mut dyn FnMut(Visit));
    fn mapped(&self, visit: &mut dyn FnMut(Visit)) -> AnyOperator;
}

impl<T: Operator> Erased for T {
    fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }

    fn run(&self, state: &State) -> Result<State> {
        self.forward(state)
    }

    fn names(&self) -> [Option<&str>; 2] {
        [self.node(), self.label()]
    }

    fn precedence(&self) -> Precedence {
        self.must_precede()
    }

    fn noise_law(&self) -> Option<NoiseLaw> {
        self.noise()
    }

    fn keeps_fractional(&self) -> bool {
        self.keeps_fractional_noise()
    }

    fn parts(&self) -> Vec<(String, AnyOperator)> {
        self.members()
    }

    fn all_devices(&self, devices: Devices) -> Devices {
        self.collect_devices(devices)
    }

    fn changed(&self, change: Change) -> AnyOperator {
        AnyOperator(Arc::new(match change {
            Change::Fork(device) => self.clone().fork(device),
            Change::ToDevice(device) => self.clone().to_device(device),
            Change::Train => self.clone().train(),
            Change::Valid => self.valid(),
            Change::Materialize => self.clone().materialize(),
        }))
    }

    fn visited(&self, visit: &mut dyn FnMut(Visit)) {
        self.visit(&mut Relay(visit));
    }

    fn mapped(&self, visit: &mut dyn FnMut(Visit)) -> AnyOperator {
        AnyOperator(Arc::new(self.clone().map(&mut Relay(visit))))
    }
}

struct Relay<'a>(&'a mut dyn FnMut(Visit));

impl Relay<'_> {
    fn pass<P: Any>(&mut self, param: P) -> P {
        let mut slot = Some(param);
        (self.0)(Visit::Param(&mut slot));
        slot.expect("a mapper puts back what it takes")
    }
}

/// Implements a visitor or mapper trait for `Relay`, with `$pass` as each method's body.
macro_rules! relay {
    ($Trait:ident, $($method:ident $(<$D:ident>)? ($Param:ty) -> $Out:ty),*; |$this:ident, $param:ident| $pass:expr) => {
        impl $Trait for Relay<'_> {
            fn enter_module(&mut self, name: &str, container: &str) {
                (self.0)(Visit::Enter(name, container));
            }
            fn exit_module(&mut self, name: &str, container: &str) {
                (self.0)(Visit::Exit(name, container));
            }
            $(fn $method $(<const $D: usize>)? (&mut self, $param: $Param) -> $Out {
                let $this = self;
                $pass
            })*
        }
    };
}

relay!(ModuleVisitor,
    visit_float<D>(&Param<Tensor<D>>) -> (),
    visit_int<D>(&Param<Tensor<D, Int>>) -> (),
    visit_bool<D>(&Param<Tensor<D, Bool>>) -> (),
    visit_flag(&Param<Flag>) -> ();
    |relay, param| _ = relay.pass(param.clone()));

relay!(ModuleMapper,
    map_float<D>(Param<Tensor<D>>) -> Param<Tensor<D>>,
    map_int<D>(Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>>,
    map_bool<D>(Param<Tensor<D, Bool>>) -> Param<Tensor<D, Bool>>,
    map_flag(Param<Flag>) -> Param<Flag>;
    |relay, param| relay.pass(param));

/// The other end of a `Relay`: hands each parameter to `$target`'s method for its type.
macro_rules! receive {
    ($target:ident, [$float:ident $int:ident $bool:ident $flag:ident], $apply:ident) => {
        &mut |visit| match visit {
            Visit::Enter(name, container) => $target.enter_module(name, container),
            Visit::Exit(name, container) => $target.exit_module(name, container),
            Visit::Param(slot) => {
                receive!(@ $target, slot, $apply, $float $int $bool; 2 1 3 4 5 6 7 8);
                let known = $apply(slot, |param| $target.$flag(param));
                assert!(known, "parameters of an operator may have up to 8 axes");
            }
        }
    };
    (@ $target:ident, $slot:ident, $apply:ident, $float:ident $int:ident $bool:ident; $($rank:literal)*) => {
        $(if $apply($slot, |param| $target.$float::<$rank>(param))
            || $apply($slot, |param| $target.$int::<$rank>(param))
            || $apply($slot, |param| $target.$bool::<$rank>(param))
        {
            return;
        })*
    };
}

fn look<P: Any>(slot: &mut dyn Any, visit: impl FnOnce(&P)) -> bool {
    slot.downcast_ref::<Option<P>>().map(|slot| slot.as_ref().map(visit)).is_some()
}

fn swap<P: Any>(slot: &mut dyn Any, map: impl FnOnce(P) -> P) -> bool {
    slot.downcast_mut::<Option<P>>().map(|slot| *slot = slot.take().map(map)).is_some()
}

impl Module for AnyOperator {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.0.all_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        crate::device::fit_for(self, device).0.changed(Change::Fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        crate::device::fit_for(self, device).0.changed(Change::ToDevice(device))
    }

    fn train(self) -> Self {
        self.0.changed(Change::Train)
    }

    fn valid(&self) -> Self {
        self.0.changed(Change::Valid)
    }

    fn materialize(self) -> Self {
        self.0.changed(Change::Materialize)
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.0.visited(receive!(visitor, [visit_float visit_int visit_bool visit_flag], look));
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        self.0.mapped(receive!(mapper, [map_float map_int map_bool map_flag], swap))
    }
}

impl Operator for AnyOperator {
    fn forward(&self, state: &State) -> Result<State> {
        self.0.run(state)
    }

    fn node(&self) -> Option<&str> {
        self.0.names()[0]
    }

    fn label(&self) -> Option<&str> {
        self.0.names()[1]
    }

    fn must_precede(&self) -> Precedence {
        self.0.precedence()
    }

    fn noise(&self) -> Option<NoiseLaw> {
        self.0.noise_law()
    }

    fn keeps_fractional_noise(&self) -> bool {
        self.0.keeps_fractional()
    }

    fn members(&self) -> Vec<(String, AnyOperator)> {
        self.0.parts()
    }
}

impl std::fmt::Debug for AnyOperator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl ModuleDisplayDefault for AnyOperator {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&self.default_name()).optional()
    }
}

impl ModuleDisplay for AnyOperator {}
