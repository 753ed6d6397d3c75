//! A twin: operators assembled on a template.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::SignalGraph;
use super::fold::{Folded, Tree, fold};
use super::place::{At, Placed, place};
use crate::operator::{delegate_module, run_stage};
use crate::{AnyOperator, AssemblyError, Error, Named, Operator, Result, State, suggest};

/// Places operators on `graph` and connects them as it says. Their order matters only among those
/// on one node.
pub fn assemble(graph: &SignalGraph, operators: impl IntoIterator<Item = At>) -> Result<Assembly> {
    let items: Vec<At> = operators.into_iter().collect();
    let placed = place(graph, &items)?;
    let folded = fold(graph, &placed)?;
    let operators =
        placed.iter().zip(items).map(|(placed, item)| (&placed.address, item.operator)).collect();
    Ok(Assembly { operators, layout: Arc::new(Layout { graph: graph.clone(), placed, folded }) })
}

/// Operators connected by a template. It is an operator, and a Burn module whose parameters have
/// paths such as `noise_wave.t_unc`.
#[derive(Clone, Debug)]
pub struct Assembly {
    operators: Named<AnyOperator>,
    layout: Arc<Layout>,
}

#[derive(Debug)]
struct Layout {
    graph: SignalGraph,
    /// In the order of the operators.
    placed: Vec<Placed>,
    folded: Folded,
}

delegate_module!(Assembly, operators);

impl Assembly {
    /// The template.
    pub fn graph(&self) -> &SignalGraph {
        &self.layout.graph
    }

    /// The twin as nested pipelines, sums and selections.
    pub fn tree(&self) -> AnyOperator {
        self.layout.folded.root.tree().build(&self.operators)
    }

    /// The stages that the whole signal passes in turn.
    pub fn stages(&self) -> Named<AnyOperator> {
        self.layout
            .folded
            .root
            .stages
            .iter()
            .map(|(name, tree)| (name, tree.build(&self.operators)))
            .collect()
    }

    /// Whether the twin makes its own data.
    pub fn has_source(&self) -> bool {
        self.layout.folded.root.sourced
    }

    /// The occupied nodes, as the template declares them.
    pub fn lit(&self) -> Vec<&str> {
        self.ids((0..self.graph().nodes().len()).filter(|&node| self.count(node) > 0))
    }

    /// The empty nodes that the signal passes between two occupied ones.
    pub fn skipped(&self) -> Vec<&str> {
        let between = self.graph().between(|node| self.count(node) > 0);
        self.ids(self.layout.folded.skipped.iter().copied().filter(|&node| between[node]))
    }

    /// The junctions and selectors where branches meet.
    pub fn materialized(&self) -> Vec<&str> {
        self.ids(self.layout.folded.materialized.iter().map(|&(node, _)| node))
    }

    /// The nodes whose operator runs more than once, because the template forks after them.
    pub fn aliased(&self) -> Vec<&str> {
        let holds = |node| self.layout.placed.iter().any(|placed| placed.last() == node);
        self.ids(
            (0..self.graph().nodes().len())
                .filter(|&node| holds(node) && self.graph().forks_after(node)),
        )
    }

    /// The instance ids of each node that holds several operators.
    pub fn instances(&self) -> IndexMap<&str, Vec<&str>> {
        let mut instances = IndexMap::<_, Vec<_>>::new();
        for placed in self.layout.placed.iter().filter(|placed| self.count(placed.last()) > 1) {
            instances.entry(self.id(placed.last())).or_default().push(&*placed.instance);
        }
        instances
    }

    /// The operator with this node id, instance id or address. A junction or selector where branches
    /// meet gives its [`Sum`](crate::Sum) or [`Select`](crate::Select).
    pub fn get(&self, id: &str) -> Result<AnyOperator> {
        match self.meeting(id) {
            Some(tree) => Ok(tree.build(&self.operators)),
            None => Ok(self.operators[self.find(id)?].1.clone()),
        }
    }

    /// A copy with one operator swapped. It is assembled afresh, so every refusal applies.
    pub fn replace_node(&self, id: &str, operator: impl Operator) -> Result<Self> {
        if self.meeting(id).is_some() {
            return Err(AssemblyError::NotASlot(id.into()).into());
        }
        let mut items: Vec<_> = self.items(|_| true).collect();
        items[self.find(id)?].operator = operator.erase();
        assemble(self.graph(), items)
    }

    /// A copy with everything on the node `id` removed: a whole region, if it is part of one.
    pub fn without(&self, id: &str) -> Result<Self> {
        let node = self.graph().index(id)?;
        if self.count(node) == 0 {
            return Err(self.vacant(id).into());
        }
        assemble(self.graph(), self.items(|placed| !placed.path.contains(&node)))
    }

    /// A copy with one more operator.
    pub fn with(&self, operator: impl Into<At>) -> Result<Self> {
        assemble(self.graph(), self.items(|_| true).chain([operator.into()]))
    }

    /// The operators on processing nodes, or the others, if there are any.
    pub(super) fn part(&self, processing: bool) -> Result<Option<Self>> {
        let is_wanted =
            |placed: &Placed| self.graph().nodes()[placed.last()].processing == processing;
        self.layout
            .placed
            .iter()
            .any(is_wanted)
            .then(|| assemble(self.graph(), self.items(is_wanted)))
            .transpose()
    }

    /// `path` with an instance id at its head replaced by that operator's address.
    pub(crate) fn full_path(&self, path: &str) -> Result<String> {
        let below = |placed: &Placed| {
            path.strip_prefix(&placed.address).is_some_and(|rest| rest.starts_with('.'))
        };
        let (head, rest) = path.split_once('.').unwrap_or((path, ""));
        match self.find(head) {
            _ if self.layout.placed.iter().any(below) => Ok(path.into()),
            Ok(index) => Ok(format!("{}.{rest}", self.layout.placed[index].address)),
            Err(error @ AssemblyError::Ambiguous { .. }) => Err(error.into()),
            Err(_) => Ok(path.into()),
        }
    }

    /// How many operators stand on a node.
    pub(crate) fn count(&self, node: usize) -> usize {
        self.layout.placed.iter().filter(|placed| placed.path.contains(&node)).count()
    }

    fn id(&self, node: usize) -> &str {
        &self.graph().nodes()[node].id
    }

    fn ids(&self, nodes: impl Iterator<Item = usize>) -> Vec<&str> {
        nodes.map(|node| self.id(node)).collect()
    }

    fn meeting(&self, id: &str) -> Option<&Tree> {
        self.layout
            .folded
            .materialized
            .iter()
            .find(|(node, _)| self.id(*node) == id)
            .map(|(_, tree)| tree)
    }

    fn find(&self, id: &str) -> Result<usize, AssemblyError> {
        let placed = &self.layout.placed;
        placed.iter().position(|placed| placed.instance == id || placed.address == id).ok_or_else(
            || {
                let here = placed.iter().filter(|placed| self.id(placed.last()) == id);
                match here.map(|placed| placed.address.clone()).collect::<Vec<_>>() {
                    none if none.is_empty() => self.vacant(id),
                    instances => AssemblyError::Ambiguous { node: id.into(), instances },
                }
            },
        )
    }

    fn vacant(&self, id: &str) -> AssemblyError {
        AssemblyError::Vacant { name: id.into(), hint: suggest(id, self.operators.names()) }
    }

    fn items(&self, keep: impl Fn(&Placed) -> bool) -> impl Iterator<Item = At> {
        let kept = self
            .layout
            .placed
            .iter()
            .zip(self.operators.iter())
            .filter(move |(placed, _)| keep(placed));
        kept.map(|(placed, (_, operator))| {
            At::region(self.ids(placed.path.iter().copied()), operator.clone())
        })
    }
}

impl Operator for Assembly {
    fn forward(&self, state: &State) -> Result<State> {
        match (self.has_source(), &state.data) {
            (true, Some(_)) => return Err(Error::UnusedData),
            (false, None) => return Err(Error::MissingData),
            _ => {}
        }
        // With one source left a selector does nothing, which is wrong if the switch still moves.
        for (node, position) in &self.layout.folded.lone_positions {
            if let Some(switch) = state.switch(self.id(*node)) {
                switch.resolve(&[position], "source").map_err(|error| error.at(self.id(*node)))?;
            }
        }
        self.stages()
            .iter()
            .try_fold(state.clone(), |state, (name, stage)| run_stage(name, stage, &state))
    }

    fn members(&self) -> Vec<(String, AnyOperator)> {
        match &self.layout.folded.root.stages[..] {
            [(_, Tree::Sum(_) | Tree::Select { .. })] => self.tree().members(),
            _ => self.stages().to_vec(),
        }
    }
}

impl fmt::Display for Assembly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instances = self.instances();
        let list = |ids: Vec<&str>| {
            let quoted = ids.iter().map(|id| match instances.get(id) {
                Some(several) => format!("'{id} x{}'", several.len()),
                None => format!("'{id}'"),
            });
            format!("[{}]", quoted.collect::<Vec<_>>().join(", "))
        };
        let (name, lit, skipped) = (self.graph().name(), list(self.lit()), list(self.skipped()));
        write!(f, "Assembly(graph='{name}', lit={lit}, skipped-as-identity={skipped}")?;
        if !self.aliased().is_empty() {
            write!(f, ", aliased-at-several-positions={}", list(self.aliased()))?;
        }
        f.write_str(")")
    }
}
