//! Rewrites applied to each node as it is built.
//!
//! Their common aim is to do work on the smallest array that can hold it: broadcasts and row
//! gathers move as late as they can go, and small factors meet each other before they meet a large
//! one. A rewrite may change rounding, but never hides or makes a NaN.

use std::collections::HashMap;

use super::{Binary, Builder, Compare, Id, Indices, Op, Unary};
use crate::array::{Shape, size};
use crate::cpu::scalar_result;

impl Builder {
    /// Adds a node of any kind, simplified.
    pub fn push(&mut self, op: Op, args: &[Id], shape: Shape) -> Id {
        match op {
            Op::Unary(_) | Op::Binary(_) | Op::Choose(_) => self.elementwise(op, args),
            Op::Expand => self.expand(args[0], shape),
            Op::Reshape => self.reshape(args[0], shape),
            Op::Transpose => self.transpose(args[0]),
            Op::Gather(axis, indices) => self.gather(args[0], axis, indices),
            Op::Scatter(axis, indices) => self.scatter(args[0], axis, indices, shape[axis]),
            Op::Sum => self.sum(args[0], shape),
            Op::Host(op) => self.host(op, args, shape),
            _ => self.raw(op, args, shape),
        }
    }

    pub fn unary(&mut self, op: Unary, x: Id) -> Id {
        self.elementwise(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        self.elementwise(Op::Binary(op), &[a, b])
    }

    pub fn mul(&mut self, a: Id, b: Id) -> Id {
        self.binary(Binary::Mul, a, b)
    }

    pub fn scale(&mut self, x: Id, factor: f64) -> Id {
        let factor = self.scalar(factor);
        self.mul(x, factor)
    }

    pub fn recip(&mut self, x: Id) -> Id {
        let one = self.scalar(1.0);
        self.binary(Binary::Div, one, x)
    }

    pub fn choose(&mut self, compare: Compare, args: [Id; 4]) -> Id {
        self.elementwise(Op::Choose(compare), &args)
    }

    /// The mask of `a` comparing so with `b`.
    pub fn compare(&mut self, compare: Compare, a: Id, b: Id) -> Id {
        let (yes, no) = (self.scalar(1.0), self.scalar(0.0));
        self.choose(compare, [a, b, yes, no])
    }

    /// `yes` where `mask` is set, else `no`.
    pub fn pick(&mut self, mask: Id, yes: Id, no: Id) -> Id {
        let zero = self.scalar(0.0);
        self.choose(Compare::Equal, [mask, zero, no, yes])
    }

    pub fn expand(&mut self, x: Id, shape: Shape) -> Id {
        if self.shape(x) == shape {
            return x;
        }
        self.raw(Op::Expand, &[self.unexpanded(x)], shape)
    }

    pub fn reshape(&mut self, x: Id, shape: Shape) -> Id {
        let core = self.unexpanded(x);
        match &self.nodes[x].op {
            _ if self.shape(x) == shape => x,
            _ if self.len(core) == 1 => self.expand(core, shape),
            Op::Reshape => self.reshape(self.nodes[x].args[0], shape),
            Op::Constant(array) => self.constant(&array.0.reshaped(shape)),
            _ => self.raw(Op::Reshape, &[x], shape),
        }
    }

    pub fn transpose(&mut self, x: Id) -> Id {
        let [rows, columns] = self.shape(x);
        match self.nodes[x].op {
            _ if rows == 1 || columns == 1 => self.reshape(x, [columns, rows]),
            Op::Transpose => self.nodes[x].args[0],
            _ => self.raw(Op::Transpose, &[x], [columns, rows]),
        }
    }

    pub fn concat(&mut self, parts: &[Id], axis: usize) -> Id {
        if let [only] = *parts {
            return only;
        }
        let len = parts.iter().map(|&part| self.shape(part)[axis]).sum();
        self.raw(Op::Concat(axis), parts, along(self.shape(parts[0]), axis, len))
    }

    pub fn matmul(&mut self, a: Id, b: Id) -> Id {
        let ([rows, inner], [_, columns]) = (self.shape(a), self.shape(b));
        if inner == 1 { self.mul(a, b) } else { self.raw(Op::MatMul, &[a, b], [rows, columns]) }
    }

    pub fn gather(&mut self, x: Id, axis: usize, indices: Indices) -> Id {
        let shape = along(self.shape(x), axis, indices.len());
        let core = self.unexpanded(x);
        if self.shape(core)[axis] == 1 {
            return self.expand(core, shape);
        }
        if core != x {
            let gathered = self.gather(core, axis, indices);
            return self.expand(gathered, shape);
        }
        let (source, indices) = match &self.nodes[x].op {
            Op::Gather(inner_axis, inner) if *inner_axis == axis => {
                (self.nodes[x].args[0], indices.iter().map(|&i| inner[i]).collect())
            }
            _ => (x, indices),
        };
        // Repeated rows become a table of just the rows in use, in order of first use. Two tables
        // read under one switch then share their indices, and work can move onto the tables.
        let (used, positions) = first_uses(&indices);
        if axis == 0 && used.len() < indices.len() {
            let table = self.plain_gather(source, 0, used.into());
            return match self.shape(table)[0] {
                1 => self.expand(table, shape),
                _ => self.raw(Op::Gather(0, positions.into()), &[table], shape),
            };
        }
        self.plain_gather(source, axis, indices)
    }

    fn plain_gather(&mut self, x: Id, axis: usize, indices: Indices) -> Id {
        if is_identity(&indices, self.shape(x)[axis]) {
            return x;
        }
        let shape = along(self.shape(x), axis, indices.len());
        self.raw(Op::Gather(axis, indices), &[x], shape)
    }

    pub fn scatter(&mut self, x: Id, axis: usize, indices: Indices, len: usize) -> Id {
        let shape = along(self.shape(x), axis, len);
        if is_identity(&indices, len) {
            return x;
        }
        if len == 1 {
            return self.sum(x, shape);
        }
        // A line that nothing lands on must stay zero, even if the factor is not finite.
        if let Some((rest, factor)) = self.factor(x, |s| s[axis] == 1 && size(s) < self.len(x))
            && first_uses(&indices).0.len() == len
        {
            let rest = self.expand(rest, self.shape(x));
            let scattered = self.scatter(rest, axis, indices, len);
            return self.mul(scattered, factor);
        }
        if axis == 0
            && let Some((rest, table)) = self.steady_factor(x, &indices, len, 4)
        {
            let rest = self.expand(rest, self.shape(x));
            let scattered = self.scatter(rest, 0, indices, len);
            return self.mul(scattered, table);
        }
        self.raw(Op::Scatter(axis, indices), &[x], shape)
    }

    /// Splits off a factor, up to `depth` products deep, that repeats rows of a table and has the same
    /// row wherever `targets` agree. Gives the rest, and that row for each of the `len` targets.
    ///
    /// A weighted mean over each switch position then needs only the sums of its weights.
    fn steady_factor(
        &mut self,
        x: Id,
        targets: &[usize],
        len: usize,
        depth: usize,
    ) -> Option<(Id, Id)> {
        if let Op::Gather(0, rows) = &self.nodes[x].op {
            let mut picked = vec![None; len];
            let steady = targets
                .iter()
                .zip(&rows[..])
                .all(|(&target, &row)| *picked[target].get_or_insert(row) == row);
            let picked = picked
                .into_iter()
                .collect::<Option<Indices>>()
                .filter(|_| steady && len < rows.len())?;
            return Some((self.scalar(1.0), self.gather(self.nodes[x].args[0], 0, picked)));
        }
        let (p, q) = self.factors(x).filter(|_| depth > 0)?;
        [(p, q), (q, p)].into_iter().find_map(|(inner, other)| {
            let (rest, table) = self.steady_factor(inner, targets, len, depth - 1)?;
            Some((self.mul(rest, other), table))
        })
    }

    /// Sums over the axes whose length is 1 in `shape`.
    pub fn sum(&mut self, x: Id, shape: Shape) -> Id {
        let from = self.shape(x);
        let summed = [0, 1].map(|axis| shape[axis] < from[axis]);
        let core = self.unexpanded(x);
        if from == shape {
            return x;
        }
        if core != x {
            let stored = self.shape(core);
            let repeats =
                (0..2).filter(|&a| summed[a]).map(|a| from[a] / stored[a]).product::<usize>();
            let total = self.sum(core, [0, 1].map(|axis| shape[axis].min(stored[axis])));
            let total = self.scale(total, repeats as f64);
            return self.expand(total, shape);
        }
        if summed[0]
            && let Some(by_column) = self.sum_of_squares(x)
        {
            return self.sum(by_column, shape);
        }
        if self.nodes[x].op == Op::Sum {
            return self.sum(self.nodes[x].args[0], shape);
        }
        if let Some((rest, factor)) = self.factor(x, |s| (0..2).all(|a| !summed[a] || s[a] == 1)) {
            let total = self.sum(rest, [0, 1].map(|axis| shape[axis].min(self.shape(rest)[axis])));
            return self.mul(total, factor);
        }
        self.raw(Op::Sum, &[x], shape)
    }

    fn elementwise(&mut self, op: Op, args: &[Id]) -> Id {
        let shape = self.broadcast(args);
        let args: Vec<Id> = args.iter().map(|&arg| self.unexpanded(arg)).collect();
        let values: Option<Vec<f64>> = args.iter().map(|&arg| self.uniform(arg)).collect();
        let result = if let Some(values) = values {
            self.scalar(scalar_result(&op, &values))
        } else if let Some(indices) = self.shared_gather(&args) {
            let tables: Vec<Id> = args.iter().map(|&arg| self.table(arg)).collect();
            let table = self.elementwise(op, &tables);
            self.gather(table, 0, indices)
        } else {
            let rewritten = match op {
                Op::Binary(op) => self.arithmetic(op, args[0], args[1]),
                Op::Choose(compare) => self.choice(compare, [args[0], args[1], args[2], args[3]]),
                _ => None,
            };
            rewritten.unwrap_or_else(|| self.ordered(op, args))
        };
        self.expand(result, shape)
    }

    fn ordered(&mut self, op: Op, mut args: Vec<Id>) -> Id {
        if matches!(op, Op::Binary(Binary::Add | Binary::Mul)) {
            args.sort_unstable();
        }
        self.raw(op, &args, self.broadcast(&args))
    }

    fn arithmetic(&mut self, op: Binary, a: Id, b: Id) -> Option<Id> {
        use Binary::*;
        let negated = |x| {
            let (rest, factor) = self.factor(x, |shape| shape == [1, 1])?;
            (self.uniform(factor) == Some(-1.0)).then_some(rest)
        };
        Some(match (op, self.uniform(a), self.uniform(b)) {
            (Add | Sub, _, Some(0.0)) | (Mul | Div | Pow, _, Some(1.0)) => a,
            (Add, Some(0.0), _) | (Mul, Some(1.0), _) => b,
            (Add, ..) if a == b => self.scale(a, 2.0),
            (Add, ..)
                if let Some((twice, rest)) =
                    self.repeated_term(a, b).or(self.repeated_term(b, a)) =>
            {
                let twice = self.scale(twice, 2.0);
                self.binary(Add, rest, twice)
            }
            (Add, ..) if let Some(b) = negated(b) => self.binary(Sub, a, b),
            (Add, ..) if let Some(a) = negated(a) => self.binary(Sub, b, a),
            (Div, ..) if self.len(b) < self.len(a) => {
                let inverse = self.recip(b);
                self.mul(a, inverse)
            }
            (Mul, ..) => return self.regroup(a, b).or_else(|| self.regroup(b, a)),
            (Pow, _, Some(power)) => return self.simple_power(a, power),
            _ => return None,
        })
    }

    /// `product * other` in a cheaper order, if there is one.
    fn regroup(&mut self, product: Id, other: Id) -> Option<Id> {
        let (p, q) = self.factors(product)?;
        let direct = self.work(&[product, other]);
        // Only a product of full size has anything to gain. This also keeps the rules from cycling.
        if self.len(product) < direct {
            return None;
        }
        let (near, far) =
            if self.work(&[p, other]) < self.work(&[q, other]) { (p, q) } else { (q, p) };
        let both_known = self.uniform(near).and(self.uniform(other)).is_some();
        if both_known || self.work(&[near, other]) < direct {
            let inner = self.mul(near, other);
            return Some(self.mul(far, inner));
        }
        // A number floats outwards, until a sum or a smaller factor takes it in.
        let (rest, number) = self.factor(product, |shape| shape == [1, 1])?;
        (direct > 1 && self.len(other) == direct).then(|| {
            let inner = self.mul(rest, other);
            self.mul(inner, number)
        })
    }

    fn simple_power(&mut self, x: Id, power: f64) -> Option<Id> {
        Some(match power {
            0.0 => self.scalar(1.0),
            0.5 => self.unary(Unary::Sqrt, x),
            -0.5 | -1.0 | -2.0 => {
                let power = self.scalar(-power);
                let positive = self.binary(Binary::Pow, x, power);
                self.recip(positive)
            }
            2.0 | 3.0 | 4.0 => (1..power as usize).fold(x, |product, _| self.mul(product, x)),
            _ => return None,
        })
    }

    fn choice(&mut self, compare: Compare, [a, b, x, y]: [Id; 4]) -> Option<Id> {
        if x == y {
            return Some(x);
        }
        let outcome = |s: &Self, a: Id| {
            let values = [s.uniform(a)?, s.uniform(b)?, 1.0, 0.0];
            Some(if scalar_result(&Op::Choose(compare), &values) == 1.0 { x } else { y })
        };
        if let Some(known) = outcome(self, a) {
            return Some(known);
        }
        // Testing a mask is the same as making the comparison that the mask came from.
        if let (&Op::Choose(inner), &[p, q, yes, no]) = (&self.nodes[a].op, &self.nodes[a].args[..])
            && let (Some(yes), Some(no)) = (outcome(self, yes), outcome(self, no))
        {
            return Some(self.choose(inner, [p, q, yes, no]));
        }
        // A finite number floats out through a choice between its product and zero.
        let live = if self.uniform(x) == Some(0.0) {
            y
        } else if self.uniform(y) == Some(0.0) {
            x
        } else {
            return None;
        };
        let (rest, number) = self.factor(live, |shape| shape == [1, 1])?;
        (self.uniform(number)?.is_finite() && self.len(live) == self.work(&[a, b, live])).then(
            || {
                let [x, y] = [x, y].map(|branch| if branch == live { rest } else { branch });
                let chosen = self.choose(compare, [a, b, x, y]);
                self.mul(chosen, number)
            },
        )
    }

    /// `(term, rest)` if `sum` is `term + rest`, as it is in the gradient of a square.
    fn repeated_term(&self, sum: Id, term: Id) -> Option<(Id, Id)> {
        let node = &self.nodes[sum];
        let position = node
            .args
            .iter()
            .position(|&arg| arg == term)
            .filter(|_| node.op == Op::Binary(Binary::Add))?;
        Some((term, node.args[1 - position]))
    }

    fn factors(&self, x: Id) -> Option<(Id, Id)> {
        let node = &self.nodes[x];
        (node.op == Op::Binary(Binary::Mul)).then(|| (node.args[0], node.args[1]))
    }

    /// Splits a product into the rest and a factor whose shape is `wanted`.
    fn factor(&self, x: Id, wanted: impl Fn(Shape) -> bool) -> Option<(Id, Id)> {
        let (p, q) = self.factors(x)?;
        let orders = if self.uniform(p).is_some() { [(q, p), (p, q)] } else { [(p, q), (q, p)] };
        orders.into_iter().find(|&(_, factor)| wanted(self.shape(factor)))
    }

    fn broadcast(&self, args: &[Id]) -> Shape {
        [0, 1].map(|axis| args.iter().map(|&arg| self.shape(arg)[axis]).max().unwrap_or(1))
    }

    /// How many elements an operation on `args` would compute.
    fn work(&self, args: &[Id]) -> usize {
        match self.shared_gather(args) {
            Some(_) => {
                size(self.broadcast(&args.iter().map(|&arg| self.table(arg)).collect::<Vec<_>>()))
            }
            None => size(self.broadcast(args)),
        }
    }

    /// The indices, if every argument with several rows repeats those of a smaller table alike.
    fn shared_gather(&self, args: &[Id]) -> Option<Indices> {
        let mut shared: Option<(&Indices, usize)> = None;
        for node in args.iter().map(|&arg| &self.nodes[arg]).filter(|node| node.shape[0] > 1) {
            let Op::Gather(0, indices) = &node.op else { return None };
            let this = (indices, self.shape(node.args[0])[0]);
            let repeats = this.1 < indices.len() && indices.iter().max() == Some(&(this.1 - 1));
            if !repeats || *shared.get_or_insert(this) != this {
                return None;
            }
        }
        shared.map(|(indices, _)| indices.clone())
    }

    fn table(&self, arg: Id) -> Id {
        if self.shape(arg)[0] > 1 { self.nodes[arg].args[0] } else { arg }
    }
}

fn along(mut shape: Shape, axis: usize, len: usize) -> Shape {
    shape[axis] = len;
    shape
}

fn is_identity(indices: &[usize], len: usize) -> bool {
    indices.iter().copied().eq(0..len)
}

/// The distinct indices in order of first use, and each index's position among them.
fn first_uses(indices: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let (mut used, mut seen) = (Vec::new(), HashMap::new());
    let position = |&index: &usize| {
        *seen.entry(index).or_insert_with(|| {
            used.push(index);
            used.len() - 1
        })
    };
    let positions = indices.iter().map(position).collect();
    (used, positions)
}
