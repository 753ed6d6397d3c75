//! Assembly, composites, the random stream and basis matrices against the reference cases.

use burn::module::Module;
use rheplicant::*;
use serde_json::{Value, json};

use crate::support::*;

/// An operator that has only declarations.
#[derive(Module, Debug)]
struct Marker {
    number: usize,
    home: Option<String>,
    precedes: Vec<String>,
}

impl Operator for Marker {
    fn forward(&self, state: &State) -> Result<State> {
        Ok(state.clone())
    }

    fn node(&self) -> Option<&str> {
        self.home.as_deref()
    }

    fn must_precede(&self) -> Precedence {
        Precedence { nodes: self.precedes.clone(), because: String::new() }
    }
}

fn template(name: &str, graph: &Value) -> SignalGraph {
    let node = |node: &Value| {
        let kind = match text(&node["kind"]) {
            "source" => Kind::Source,
            "transform" => Kind::Transform,
            "junction" => Kind::Junction,
            _ => Kind::Selector,
        };
        let (many, reserved) = (node["many"] == true, node["reserved"] == true);
        Node {
            many,
            reserved,
            processing: node["segment"] == "processing",
            ..Node::new(text(&node["id"]), kind, "")
        }
    };
    let edges: Vec<_> =
        list(&graph["edges"]).iter().map(|edge| (text(&edge[0]), text(&edge[1]))).collect();
    SignalGraph::new(name, list(&graph["nodes"]).iter().map(node).collect(), &edges).unwrap()
}

fn assembled(file: &Value, case: &Value) -> Result<Assembly> {
    let texts = |value: &Value| {
        value.as_array().into_iter().flatten().map(|item| text(item).to_owned()).collect::<Vec<_>>()
    };
    let item = |(number, entry): (usize, &Value)| {
        let marker = Marker {
            number,
            home: entry["home"].as_str().map(Into::into),
            precedes: texts(&entry["must_precede"]),
        };
        match &entry["at"] {
            Value::Null => marker.into(),
            Value::String(node) => At::node(node, marker),
            region => At::region(texts(region), marker),
        }
    };
    let name = text(&case["graph"]);
    let twin = assemble(
        &template(name, &file["graphs"][name]),
        list(&case["operators"]).iter().enumerate().map(item),
    )?;
    case["without"].as_str().map_or(Ok(twin.clone()), |node| twin.without(node))
}

fn tree(operator: &AnyOperator) -> Value {
    match operator.downcast::<Marker>() {
        Some(marker) => format!("op{}", marker.number).into(),
        None => {
            json!({ operator.default_name(): operator.members().iter().map(|(name, member)| json!([name, tree(member)])).collect::<Vec<_>>() })
        }
    }
}

fn without_switch_keys(tree: &Value) -> Value {
    match tree {
        Value::Object(entries) => entries
            .iter()
            .filter(|(key, _)| *key != "switch_key")
            .map(|(key, value)| (key.clone(), without_switch_keys(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_switch_keys).collect(),
        leaf => leaf.clone(),
    }
}

#[test]
fn assemblies_fold_and_refuse_as_the_reference_does() {
    let file = reference("radio/assembly");
    for case in list(&file["cases"]) {
        let (twin, name) = (assembled(&file, case).unwrap(), &case["name"]);
        assert_eq!(tree(&twin.tree()), without_switch_keys(&case["tree"]), "{name}");
        let found = json!({
            "lit": twin.lit(), "skipped": twin.skipped(), "has_source": twin.has_source(),
            "materialized": twin.materialized(), "instances": twin.instances(), "aliased": twin.aliased(),
        });
        entries(&found).for_each(|(key, value)| assert_eq!(value, &case[key], "{name}: {key}"));
        if name == "tour" {
            let lines = |text: &str| {
                text.lines()
                    .filter(|line| !line.contains("classDef"))
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            assert_eq!(lines(&twin.draw().mermaid()), lines(text(&file["tour_mermaid"])));
        }
    }
    for case in list(&file["refusals"]) {
        assert!(
            matches!(assembled(&file, case), Err(Error::Assembly(_))),
            "{} was accepted",
            case["name"]
        );
    }
}

#[test]
fn the_radio_template_is_the_reference_one() {
    let (ours, theirs) = (
        rheplicant_radio::single_antenna(),
        template("single-antenna", &reference("radio/assembly")["graphs"]["single-antenna"]),
    );
    let bare = |graph: &SignalGraph| {
        graph
            .nodes()
            .iter()
            .map(|node| Node { description: String::new(), position: None, ..node.clone() })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (ours.name(), bare(ours), ours.edges()),
        (theirs.name(), bare(&theirs), theirs.edges())
    );
}

fn combined(case: &Value, shape: Shape) -> Result<State> {
    let branch = |(index, branch): (usize, &Value)| {
        let source = match branch {
            Value::String(_) => Lambda::new(|state| {
                state.normal().and_then(|(noise, state)| state.with_data(noise))
            })
            .erase(),
            values => Level::new(Field::per_cell(array(values))).erase(),
        };
        (position(index), source)
    };
    let branches = list(&case["branches"]).iter().enumerate().map(branch);
    let state = State::new(&grid(shape[0], shape[1])).with_key(case["seed"].as_u64().map(Key::new));
    match case.get("switch") {
        Some(switch) => Select::new(branches)?.forward(&switched(state, switch)?),
        None => Sum::new(branches)?.forward(&state),
    }
}

#[test]
fn sums_and_selections_match() {
    let file = reference("radio/combinators");
    for case in list(&file["cases"]) {
        let end = combined(case, array(&case["out"]).shape()).unwrap();
        assert_eq!(end.key().map(|key| key.to_values().to_vec()), case.get("key").map(numbers));
        close(
            &case["name"],
            end.into_data().unwrap().values(),
            &numbers(&case["out"]),
            number(&file["rtol"]),
        );
    }
    // A switch is a list of names here, so one of floats cannot be expressed.
    for case in list(&file["refusals"]).iter().filter(|case| case["switch"]["dtype"] != "f64") {
        assert!(
            combined(case, array(&case["branches"][0]).shape()).is_err(),
            "{} was accepted",
            case["name"]
        );
    }
}

#[test]
fn the_random_stream_matches() {
    let file = reference("radio/random");
    for case in list(&file["cases"]) {
        let key = Key::new(case["seed"].as_u64().unwrap());
        let (subkey, carry) = key.split();
        for (key, name) in [(key, "key"), (subkey, "subkey"), (carry, "carry")] {
            assert_eq!(key.to_values()[..], numbers(&case[name]));
        }
        let (shape, cpu) = (array(&case["uniform"]).shape(), device::cpu());
        let uniform = Array::from_tensor(subkey.uniform(shape, &cpu)).unwrap();
        assert_eq!(uniform.values(), numbers(&case["uniform"]));
        close(
            "normal",
            Array::from_tensor(subkey.normal(shape, &cpu)).unwrap().values(),
            &numbers(&case["normal"]),
            number(&file["rtol"]),
        );
        for (name, want) in entries(case) {
            if let Some(p) = name.strip_prefix("bernoulli_") {
                assert_eq!(
                    uniform.map(|u| f64::from(u < p.parse().unwrap())).values(),
                    numbers(want)
                );
            }
        }
    }
}

#[test]
fn basis_matrices_match() {
    let file = reference("radio/basis");
    let rtol = number(&file["rtol"]);
    let matrix = |case: &Value| {
        text(&case["kind"])
            .parse::<Basis>()?
            .matrix(number(&case["n"]) as usize, number(&case["n_basis"]) as usize)
    };
    for case in list(&file["cases"]) {
        if case.get("kind").is_some() {
            close(&case["name"], matrix(case).unwrap().values(), &numbers(&case["matrix"]), rtol);
            continue;
        }
        let basis = SeparableBasis::new(array(&case["time"]), array(&case["freq"])).unwrap();
        close(
            "expand",
            basis.expand(&field(&case["coeff"])).unwrap().to_array().unwrap().values(),
            &numbers(&case["expand"]),
            rtol,
        );
        close(
            "fit",
            basis.fit(&array(&case["values"])).unwrap().values(),
            &numbers(&case["fit"]),
            rtol,
        );
    }
    list(&file["refusals"])
        .iter()
        .for_each(|case| assert!(matrix(case).is_err(), "{} was accepted", case["name"]));
}
