//! Operations along the axes of a tensor of any rank, expressed on its matrix form.

use crate::array::Shape;
use crate::program::{Builder, Id, Indices};

/// The matrix that stores a tensor: its last axis is the columns.
pub(crate) fn matrix_shape(dims: &[usize]) -> Shape {
    match dims.split_last() {
        Some((&columns, leading)) => [leading.iter().product(), columns],
        None => [1, 1],
    }
}

pub(super) fn strides(dims: &[usize]) -> Vec<usize> {
    (0..dims.len()).map(|axis| dims[axis + 1..].iter().product()).collect()
}

/// The offset of each element of `dims` in row-major order, under these strides.
pub(super) fn offsets(dims: &[usize], strides: &[usize]) -> Vec<usize> {
    dims.iter().zip(strides).fold(vec![0], |outer, (&len, &stride)| {
        outer.iter().flat_map(|&start| (0..len).map(move |i| start + i * stride)).collect()
    })
}

/// The matrix axis, and the lines along it, that hold positions `indices` of axis `dim`.
fn lines(dims: &[usize], dim: usize, indices: &[usize]) -> (usize, Indices) {
    let last = dims.len() - 1;
    if dim == last {
        return (1, indices.into());
    }
    let (outer, inner): (usize, usize) =
        (dims[..dim].iter().product(), dims[dim + 1..last].iter().product());
    let starts = (0..outer).flat_map(|o| indices.iter().map(move |i| (o * dims[dim] + i) * inner));
    (0, starts.flat_map(|start| start..start + inner).collect())
}

impl Builder {
    pub(super) fn broadcast_to(&mut self, x: Id, from: &[usize], to: &[usize]) -> Id {
        let shape = matrix_shape(to);
        let rows = self.shape(x)[0];
        if rows == 1 || rows == shape[0] {
            return self.expand(x, shape);
        }
        let mut leading = vec![1; to.len() - from.len()];
        leading.extend(&from[..from.len() - 1]);
        let steps = strides(&leading).into_iter().zip(&leading);
        let steps: Vec<_> = steps.map(|(stride, &len)| if len == 1 { 0 } else { stride }).collect();
        let repeated = self.gather(x, 0, offsets(&to[..leading.len()], &steps).into());
        self.expand(repeated, shape)
    }

    pub(super) fn take(&mut self, x: Id, dims: &[usize], dim: usize, indices: &[usize]) -> Id {
        let (axis, lines) = lines(dims, dim, indices);
        self.gather(x, axis, lines)
    }

    /// The adjoint of `take`: `dims` are those of the result.
    pub(super) fn put(&mut self, x: Id, dims: &[usize], dim: usize, indices: &[usize]) -> Id {
        let (axis, lines) = lines(dims, dim, indices);
        self.scatter(x, axis, lines, matrix_shape(dims)[axis])
    }

    /// The elements at these row-major positions.
    pub(super) fn take_flat(&mut self, x: Id, positions: Vec<usize>, shape: Shape) -> Id {
        let flat = self.reshape(x, [1, self.len(x)]);
        let taken = self.gather(flat, 1, positions.into());
        self.reshape(taken, shape)
    }

    pub(super) fn put_flat(&mut self, x: Id, positions: Vec<usize>, shape: Shape) -> Id {
        let flat = self.reshape(x, [1, self.len(x)]);
        let placed = self.scatter(flat, 1, positions.into(), shape[0] * shape[1]);
        self.reshape(placed, shape)
    }

    pub(super) fn sum_axes(&mut self, mut x: Id, dims: &[usize], axes: &[usize]) -> Id {
        let mut dims = dims.to_vec();
        for &axis in axes {
            let len = std::mem::replace(&mut dims[axis], 1);
            x = self.put(x, &dims, axis, &vec![0; len]);
        }
        x
    }

    pub(super) fn permute(&mut self, x: Id, dims: &[usize], order: &[usize]) -> Id {
        let to: Vec<_> = order.iter().map(|&axis| dims[axis]).collect();
        let long: Vec<_> = order.iter().filter(|&&axis| dims[axis] > 1).collect();
        if long.is_sorted() {
            return self.reshape(x, matrix_shape(&to));
        }
        if let [&second, &first] = long[..] {
            let matrix = self.reshape(x, [dims[first], dims[second]]);
            let transposed = self.transpose(matrix);
            return self.reshape(transposed, matrix_shape(&to));
        }
        let strides = strides(dims);
        let steps: Vec<_> = order.iter().map(|&axis| strides[axis]).collect();
        self.take_flat(x, offsets(&to, &steps), matrix_shape(&to))
    }

    /// Joins parts along `dim` into a tensor of `dims`.
    pub(super) fn join(&mut self, parts: &[Id], dims: &[usize], dim: usize) -> Id {
        if dim == dims.len() - 1 {
            return self.concat(parts, 1);
        }
        let outer: usize = dims[..dim].iter().product();
        if outer == 1 {
            return self.concat(parts, 0);
        }
        let flat: Vec<_> =
            parts.iter().map(|&p| self.reshape(p, [outer, self.len(p) / outer])).collect();
        let joined = self.concat(&flat, 1);
        self.reshape(joined, matrix_shape(dims))
    }

    /// The product of `a` and `b` over their last two axes, with the others broadcast to `out`'s.
    pub(super) fn batched_matmul(
        &mut self,
        a: (Id, &[usize]),
        b: (Id, &[usize]),
        out: &[usize],
    ) -> Id {
        let batch = &out[..out.len() - 2];
        if b.1[..batch.len()].iter().all(|&len| len == 1) {
            return self.matmul(a.0, b.0);
        }
        let [a, b] = [a, b].map(|(x, dims)| {
            let full = [batch, &dims[batch.len()..]].concat();
            (self.broadcast_to(x, dims, &full), dims[batch.len()])
        });
        let products: Vec<_> = (0..batch.iter().product())
            .map(|i: usize| {
                let [a, b] =
                    [a, b].map(|(x, rows)| self.gather(x, 0, (i * rows..(i + 1) * rows).collect()));
                self.matmul(a, b)
            })
            .collect();
        self.concat(&products, 0)
    }
}
