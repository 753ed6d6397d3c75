//! Positions for the nodes of a template, in layers from top to bottom.

use crate::SignalGraph;

/// The layer of each node and its distance from the left, in columns.
pub(super) fn layout(graph: &SignalGraph) -> Vec<(usize, f64)> {
    let count = graph.nodes().len();
    let mut layer = vec![0; count];
    for &node in graph.order() {
        layer[node] = graph.parents(node).map(|parent| layer[parent] + 1).max().unwrap_or(0);
    }
    let is_root = |node: usize| graph.parents(node).next().is_none();
    for root in (0..count).filter(|&node| is_root(node)) {
        layer[root] = graph.children(root).map(|child| layer[child] - 1).min().unwrap_or(0);
    }
    // From the sink upwards, each node moves to the mean of what it feeds. A chain keeps its
    // column, and sources fill the free columns nearest to their consumer.
    let mut x = vec![0.0; count];
    for depth in (0..=layer.iter().copied().max().unwrap_or(0)).rev() {
        let mut row: Vec<_> = (0..count).filter(|&node| layer[node] == depth).collect();
        row.sort_by_key(|&node| is_root(node));
        let centred = row.iter().all(|&node| is_root(node));
        for (rank, &node) in row.iter().enumerate() {
            let below: Vec<f64> = graph.children(node).map(|child| x[child]).collect();
            let wanted = below.iter().sum::<f64>() / below.len().max(1) as f64;
            let wanted =
                if centred { wanted + rank as f64 - (row.len() - 1) as f64 / 2.0 } else { wanted };
            let mut places =
                (0..).flat_map(|step| [wanted + f64::from(step), wanted - f64::from(step)]);
            let free =
                |place: &f64| row[..rank].iter().all(|&other| (x[other] - place).abs() > 0.99);
            x[node] = places.find(free).unwrap_or(wanted);
        }
    }
    let left = x.iter().copied().fold(0.0, f64::min);
    layer.into_iter().zip(x.into_iter().map(|x| x - left)).collect()
}
