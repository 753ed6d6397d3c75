//! The `[twin]` section: one key for each node of the template that holds an operator.

mod antenna;
mod beam;
mod entry;
mod environment;
mod form;
mod map;
mod processing;
mod projected;
mod receiver;
mod reflection;
mod reflection_file;
mod sky;

use rheplicant::Dimension::{self, Temperature};
use rheplicant::{AnyOperator, Array, Assembly, At, Kind, Operator, Pipeline, State, Sum, device};
use rheplicant_learn::{Emulator, load_operator};
use rheplicant_radio::{assemble, single_antenna};

use beam::View;
use entry::Entry;
pub use environment::environment;
pub use form::{Form, Key};

use super::document::{Item, Value};
use crate::failure::Result;

/// The key of a trained network's file, on any node.
const WEIGHTS: &str = "weights";
/// The key that chooses among the forms of a node.
const MODEL: &str = "model";
/// The node whose operators the user names.
const LOADS: &str = "cal_loads";

/// Every stock operator, in the order of the signal path. A node's first form is its default.
pub fn forms() -> impl Iterator<Item = &'static Form> + Clone {
    let sky = [sky::FORMS, projected::ABOVE_IONOSPHERE, beam::FORMS, projected::OBSERVED];
    let rest = [antenna::FORMS, receiver::FORMS, processing::FORMS, projected::FORMS];
    let mut all: Vec<_> = sky.into_iter().chain(rest).flatten().collect();
    all.sort_by_key(|form| single_antenna().nodes().iter().position(|node| node.id == form.node));
    all.into_iter()
}

/// The unit of a parameter or setting, by its name. A name has one unit wherever it is used.
pub fn unit_of(name: &str) -> Option<Dimension> {
    match forms().find_map(|form| Key::find(form.keys, name)) {
        Some(key) => key.unit,
        None => name.starts_with("t_").then_some(Temperature),
    }
}

pub fn twin(document: &Item, state: &State) -> Result<Assembly> {
    let (section, grid) = (document.require("twin")?, state.grid());
    let is_known = |node: &&str| {
        forms().any(|form| form.node == *node)
            || section.get(node).is_some_and(|item| item.get(WEIGHTS).is_some())
    };
    let nodes = single_antenna().nodes();
    section.keys(&nodes.iter().map(|node| &*node.id).filter(is_known).collect::<Vec<_>>())?;
    let view = View::read(document, section, state)?;
    let mut operators = Vec::new();
    for (node, item) in nodes.iter().filter_map(|node| Some((node, section.get(&node.id)?))) {
        if node.id == beam::NODE && view.is_some() {
            continue;
        }
        let read = |name, item| {
            operator(&node.id, Entry::new(section, grid, name, item).seeing(view.as_ref()))
        };
        let is_list = matches!(&item.value, Value::List(items) if items.iter().any(|item| item.entries().is_ok()));
        let mut members = match &*node.id {
            LOADS if item.get(WEIGHTS).is_none() => {
                item.entries()?.iter().map(|(name, load)| read(name, load)).collect()
            }
            _ if is_list => item.each().iter().map(|item| read("", item)).collect(),
            _ => read("", item).map(|only| vec![only]),
        }?;
        if is_list && !node.many {
            let joined = item.blame(join(node.kind, numbered(members)))?;
            members = vec![(node.id.clone(), joined)];
        }
        operators.extend(members.into_iter().map(|(_, operator)| At::node(&node.id, operator)));
    }
    view.iter().try_for_each(|view| view.check_used(section))?;
    projected::check_cmb(section)?;
    section.blame(assemble(operators))
}

/// The twin without a node, or without one member of a node's list, such as `gain.flicker`.
pub fn without(twin: &Assembly, name: &str) -> rheplicant::Result<Assembly> {
    let Some((node, member)) = name.split_once('.') else { return twin.without(name) };
    let joined = twin.get(node)?;
    let (dropped, rest): (Vec<_>, Vec<_>) =
        joined.members().into_iter().partition(|(own, _)| own == member);
    if dropped.is_empty() {
        return Err(rheplicant::Error::unknown(
            "list member",
            member,
            rest.iter().map(|own| &own.0),
        ));
    }
    if rest.is_empty() {
        return twin.without(node);
    }
    let kind = if joined.downcast::<Sum>().is_some() { Kind::Source } else { Kind::Transform };
    twin.replace_node(node, join(kind, rest)?)
}

/// One operator, with the name of its model.
fn operator(node: &str, entry: Entry) -> Result<(String, AnyOperator)> {
    if let Some(network) = trained(entry.item)? {
        if !entry.name.is_empty() && network.label() != Some(entry.name) {
            return Err(entry.item.error("these weights were not trained for this load"));
        }
        return Ok((WEIGHTS.into(), network));
    }
    let (form, entry) = chosen(node, entry)?;
    Ok((form.model.into(), (form.read)(&entry)?))
}

/// The form that the entry names, and the entry with that form's keys.
fn chosen<'a>(node: &str, entry: Entry<'a>) -> Result<(&'static Form, Entry<'a>)> {
    let options: Vec<_> =
        forms().filter(|form| form.node == node).map(|form| (form.model, form)).collect();
    let form = entry.item.optional(MODEL, |model| model.choice(&options))?.unwrap_or(options[0].1);
    let takes = |form: &Form, name: &str| form.keys.iter().any(|key| key.name == name);
    let entry = entry.shorthand(form.keys);
    for (name, item) in entry.item.entries().into_iter().flatten().filter(|_| !entry.is_bare()) {
        if !takes(form, name)
            && let Some((model, _)) = options.iter().find(|(_, other)| takes(other, name))
        {
            let own = form.model;
            return Err(item.error(format!(
                "the model `{own}` has no `{name}`; remove it, or write model = \"{model}\""
            )));
        }
    }
    Ok((form, entry.checked(&[MODEL])?))
}

/// The network that the item names, if it does. An emulator's parameters may stand beside it.
fn trained(entry: &Item) -> Result<Option<AnyOperator>> {
    let Some(file) = entry.get(WEIGHTS) else { return Ok(None) };
    let mut network = file.blame(load_operator(file.file()?))?;
    let names = network.downcast::<Emulator>().map(|_| network.parameters()).unwrap_or_default();
    entry.keys(&names.keys().map(String::as_str).chain([WEIGHTS]).collect::<Vec<_>>())?;
    for (name, item) in entry.entries()?.iter().filter(|entry| entry.0 != WEIGHTS) {
        let value = Array::row(item.list(unit_of(name))?).to_tensor(&device::cpu());
        network = item.blame(network.bind(&device::cpu(), &[(name.clone(), value)].into()))?;
    }
    Ok(Some(network))
}

/// The members, with `_2`, `_3` and so on after a name that repeats.
fn numbered(mut members: Vec<(String, AnyOperator)>) -> Vec<(String, AnyOperator)> {
    for last in (0..members.len()).rev() {
        let count = members[..=last].iter().filter(|other| other.0 == members[last].0).count();
        if count > 1 {
            members[last].0 += &format!("_{count}");
        }
    }
    members
}

/// Sources add, and transforms act in turn.
fn join(kind: Kind, members: Vec<(String, AnyOperator)>) -> rheplicant::Result<AnyOperator> {
    Ok(if kind == Kind::Source {
        Sum::new(members)?.erase()
    } else {
        Pipeline::new(members)?.erase()
    })
}
