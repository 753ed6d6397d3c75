//! Folds placed operators along the template into a tree of pipelines, sums and selections.

use super::place::Placed;
use super::{Kind, SignalGraph};
use crate::operator::unique_name;
use crate::{AnyOperator, AssemblyError, Named, Operator, Pipeline, Select, Sum};

type Members = Vec<(String, Tree)>;

/// The shape of a twin. Its leaves are places in the list of operators, so an operator that a
/// forked template uses twice still has one set of parameters.
#[derive(Clone, Debug)]
pub(super) enum Tree {
    Leaf(usize),
    Pipeline(Members),
    Sum(Members),
    Select { branches: Members, positions: Vec<String>, selector: String },
}

impl Tree {
    pub fn build(&self, operators: &Named<AnyOperator>) -> AnyOperator {
        let all = |members: &Members| {
            members.iter().map(|(name, tree)| (name, tree.build(operators))).collect()
        };
        match self {
            Self::Leaf(index) => operators[*index].1.clone(),
            Self::Pipeline(stages) => Pipeline { stages: all(stages) }.erase(),
            Self::Sum(branches) => Sum { branches: all(branches) }.erase(),
            Self::Select { branches, positions, selector } => Select {
                branches: all(branches),
                positions: positions.clone(),
                selector: selector.clone(),
            }
            .erase(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Branch {
    pub stages: Members,
    pub sourced: bool,
}

impl Branch {
    pub fn label(&self) -> &str {
        &self.stages[0].0
    }

    pub fn tree(&self) -> Tree {
        match &self.stages[..] {
            [(_, only)] => only.clone(),
            stages => Tree::Pipeline(stages.to_vec()),
        }
    }

    fn source(name: String, tree: Tree) -> Self {
        Self { stages: vec![(name, tree)], sourced: true }
    }
}

#[derive(Debug, Default)]
pub(super) struct Folded {
    pub root: Branch,
    /// The nodes that a signal passes unchanged.
    pub skipped: Vec<usize>,
    /// The junctions and selectors where branches meet.
    pub materialized: Vec<(usize, Tree)>,
    /// The selectors that one source alone reaches, with its switch position.
    pub lone_positions: Vec<(usize, String)>,
}

pub(super) fn fold(graph: &SignalGraph, placed: &[Placed]) -> Result<Folded, AssemblyError> {
    let mut folder = Folder {
        graph,
        placed,
        outputs: vec![Vec::new(); graph.nodes().len()],
        folded: Folded::default(),
    };
    for &node in graph.order() {
        folder.outputs[node] = folder.visit(node)?;
    }
    let root = graph.order().last().and_then(|&sink| folder.outputs[sink].pop());
    Ok(Folded { root: root.ok_or(AssemblyError::Empty)?, ..folder.folded })
}

struct Folder<'a> {
    graph: &'a SignalGraph,
    placed: &'a [Placed],
    /// The live branches that leave each node.
    outputs: Vec<Vec<Branch>>,
    folded: Folded,
}

impl Folder<'_> {
    fn visit(&mut self, node: usize) -> Result<Vec<Branch>, AssemblyError> {
        let graph = self.graph;
        let kind = graph.nodes()[node].kind;
        let inputs = graph
            .parents(node)
            .flat_map(|parent| self.outputs[parent].iter().map(move |b| (parent, b.clone())));
        let mut inputs: Vec<(usize, Branch)> = inputs.collect();
        let here = self.placed.iter().enumerate().filter(|(_, placed)| placed.last() == node);
        let here: Members =
            here.map(|(index, placed)| (placed.instance.clone(), Tree::Leaf(index))).collect();

        if let Some(region) = self
            .placed
            .iter()
            .map(|placed| &placed.path)
            .find(|path| path.len() > 1 && path.contains(&node))
        {
            if let Some((from, _)) =
                inputs.iter().find(|(from, _)| node != region[0] && !region.contains(from))
            {
                return Err(AssemblyError::RegionEntry {
                    from: graph.id(*from),
                    node: graph.id(node),
                });
            }
        } else if inputs.len() > 1 {
            return Ok(vec![self.meet(node, inputs)?]);
        } else if here.is_empty() {
            if let [(from, branch)] = &inputs[..] {
                self.folded.skipped.push(node);
                if kind == Kind::Selector && branch.sourced {
                    self.folded.lone_positions.push((node, self.position(*from, branch)));
                }
            }
            return Ok(inputs.into_iter().map(|(_, branch)| branch).collect());
        } else if kind == Kind::Source && here.len() > 1 {
            let is_selector = |child: usize| graph.nodes()[child].kind == Kind::Selector;
            return Ok(if graph.children(node).map(is_selector).min() == Some(true) {
                here.into_iter().map(|(name, leaf)| Branch::source(name, leaf)).collect()
            } else {
                vec![Branch::source(graph.id(node), Tree::Sum(here))]
            });
        }
        let mut branch = inputs.pop().map(|(_, branch)| branch).unwrap_or_default();
        branch.sourced |= kind == Kind::Source;
        branch.stages.extend(here);
        Ok(vec![branch])
    }

    fn meet(&mut self, node: usize, inputs: Vec<(usize, Branch)>) -> Result<Branch, AssemblyError> {
        let id = self.graph.id(node);
        let is_selector = self.graph.nodes()[node].kind == Kind::Selector;
        let (mut branches, mut positions) = (Members::new(), Vec::new());
        for (from, branch) in &inputs {
            if !branch.sourced {
                return Err(AssemblyError::Sourceless {
                    transform: branch.label().into(),
                    junction: id,
                });
            }
            let name =
                unique_name(branch.label(), |name| branches.iter().any(|(taken, _)| taken == name));
            let position = Some(self.position(*from, branch))
                .filter(|own| own != branch.label())
                .unwrap_or(name.clone());
            if is_selector && positions.contains(&position) {
                return Err(AssemblyError::NameClash(position));
            }
            branches.push((name, branch.tree()));
            positions.push(position);
        }
        let tree = if is_selector {
            Tree::Select { branches, positions, selector: id.clone() }
        } else {
            Tree::Sum(branches)
        };
        self.folded.materialized.push((node, tree.clone()));
        Ok(Branch::source(id, tree))
    }

    /// The switch position of a branch that enters a selector from the node `from`.
    fn position(&self, from: usize, branch: &Branch) -> String {
        let labelled = match branch.stages[0].1 {
            Tree::Leaf(index) => self.placed[index].label.clone(),
            _ => None,
        };
        self.graph.nodes()[from]
            .position
            .clone()
            .or(labelled)
            .unwrap_or_else(|| branch.label().into())
    }
}
