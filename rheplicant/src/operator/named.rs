//! An ordered collection of modules whose parameters are addressed by name.

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn::tensor::Device;

use crate::{CompositeError, Error, Result};

/// Makes a struct a module through one field, whose own name is left out of parameter paths.
#[doc(hidden)]
#[macro_export]
macro_rules! delegate_module {
    ($Type:ty, $field:ident $(, $M:ident)?) => {
        impl$(<$M: burn::module::Module + burn::module::ModuleDisplay>)? burn::module::Module for $Type {
            fn collect_devices(&self, devices: burn::module::Devices) -> burn::module::Devices {
                self.$field.collect_devices(devices)
            }
            fn fork(mut self, device: &burn::tensor::Device) -> Self {
                self.$field = $crate::device::fit_for(self.$field, device).fork(device);
                self
            }
            fn to_device(mut self, device: &burn::tensor::Device) -> Self {
                self.$field = $crate::device::fit_for(self.$field, device).to_device(device);
                self
            }
            fn train(mut self) -> Self {
                self.$field = self.$field.train();
                self
            }
            fn valid(&self) -> Self {
                let mut copy = self.clone();
                copy.$field = self.$field.valid();
                copy
            }
            fn materialize(mut self) -> Self {
                self.$field = self.$field.materialize();
                self
            }
            fn visit<V: burn::module::ModuleVisitor>(&self, visitor: &mut V) {
                self.$field.visit(visitor);
            }
            fn map<M: burn::module::ModuleMapper>(mut self, mapper: &mut M) -> Self {
                self.$field = burn::module::Module::map(self.$field, mapper);
                self
            }
        }

        impl$(<$M: burn::module::ModuleDisplay>)? burn::module::ModuleDisplayDefault for $Type {
            fn content(&self, content: burn::module::Content) -> Option<burn::module::Content> {
                burn::module::ModuleDisplayDefault::content(&self.$field, content)
            }
        }

        impl$(<$M: burn::module::ModuleDisplay>)? burn::module::ModuleDisplay for $Type {}
    };
}
pub(crate) use delegate_module;

/// Modules in order, each with a name that becomes part of its parameters' paths.
#[derive(Clone, Debug)]
pub struct Named<M>(Vec<(String, M)>);

impl<M> Default for Named<M> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<M> Named<M> {
    /// Adds a member at the end.
    pub fn push(&mut self, name: impl Into<String>, member: M) {
        self.0.push((name.into(), member));
    }

    /// The names, in order.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The member called `name`.
    pub fn get(&self, name: &str) -> Result<&M> {
        self.position(name).map(|position| &self.0[position].1)
    }

    /// Refuses an empty collection or a repeated name.
    pub fn check(&self) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        match self.0.iter().find(|(name, _)| !seen.insert(name)) {
            Some((name, _)) => Err(CompositeError::RepeatedName(name.clone()).into()),
            None if self.0.is_empty() => Err(CompositeError::Empty.into()),
            None => Ok(()),
        }
    }

    pub(crate) fn replaced(mut self, name: &str, member: M) -> Result<Self> {
        let position = self.position(name)?;
        self.0[position].1 = member;
        Ok(self)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.0
            .iter()
            .position(|(own, _)| own == name)
            .ok_or_else(|| Error::unknown("member", name, self.names()))
    }

    fn each(self, mut change: impl FnMut(M) -> M) -> Self {
        self.0.into_iter().map(|(name, member)| (name, change(member))).collect()
    }
}

impl<M> std::ops::Deref for Named<M> {
    type Target = [(String, M)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<M, S: Into<String>> FromIterator<(S, M)> for Named<M> {
    fn from_iter<I: IntoIterator<Item = (S, M)>>(members: I) -> Self {
        Self(members.into_iter().map(|(name, member)| (name.into(), member)).collect())
    }
}

/// `base`, or `base_2`, `base_3` and so on: the first that is not taken.
pub(crate) fn unique_name(base: &str, taken: impl Fn(&str) -> bool) -> String {
    let mut candidates =
        std::iter::once(base.to_owned()).chain((2..).map(|n| format!("{base}_{n}")));
    candidates.find(|name| !taken(name)).unwrap_or_default()
}

impl<M: Module> Module for Named<M> {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.0.iter().fold(devices, |devices, (_, member)| member.collect_devices(devices))
    }

    fn fork(self, device: &Device) -> Self {
        self.each(|member| member.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.each(|member| member.to_device(device))
    }

    fn train(self) -> Self {
        self.each(M::train)
    }

    fn valid(&self) -> Self {
        self.0.iter().map(|(name, member)| (name, member.valid())).collect()
    }

    fn materialize(self) -> Self {
        self.each(M::materialize)
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        for (name, member) in &self.0 {
            visitor.enter_module(name, "Named");
            member.visit(visitor);
            visitor.exit_module(name, "Named");
        }
    }

    fn map<P: ModuleMapper>(self, mapper: &mut P) -> Self {
        let map = |(name, member): (String, M)| {
            mapper.enter_module(&name, "Named");
            let member = member.map(mapper);
            mapper.exit_module(&name, "Named");
            (name, member)
        };
        self.0.into_iter().map(map).collect()
    }
}

impl<M: ModuleDisplay> ModuleDisplayDefault for Named<M> {
    fn content(&self, content: Content) -> Option<Content> {
        let content =
            self.0.iter().fold(content, |content, (name, member)| content.add(name, member));
        content.set_top_level_type("Named").optional()
    }
}

impl<M: ModuleDisplay> ModuleDisplay for Named<M> {}
