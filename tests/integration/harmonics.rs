//! The harmonic transforms and rotations, against direct sums and closed forms.

use std::f64::consts::PI;

use burn::tensor::Tensor;
use rheplicant::{Array, Key, Shape, device};
use rheplicant_sky::{Alm, Healpix, Pointing, Rotation, Sphere};

use crate::support::{close, refused};

pub fn random(shape: Shape, seed: u64) -> Array {
    let mut stream = Key::new(seed).stream();
    Array::from_fn(shape, |_, _| stream.normal())
}

pub fn on_cpu(array: &Array) -> Tensor<2> {
    array.to_tensor(&device::cpu())
}

pub fn read(tensor: Tensor<2>) -> Vec<f64> {
    Array::from_tensor(tensor).unwrap().into_values()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn unit_vector([theta, phi]: [f64; 2]) -> [f64; 3] {
    [theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()]
}

/// What each stored number adds to a field in one direction, from the textbook's recursion for the
/// unnormalised Legendre functions.
pub fn basis(lmax: usize, [x, y, z]: [f64; 3]) -> Vec<f64> {
    let mut values = Vec::new();
    for m in 0..=lmax {
        let (sin, cos) = (m as f64 * y.atan2(x)).sin_cos();
        let mut now: f64 = (1..=m).map(|i| (1.0 - 2.0 * i as f64) * x.hypot(y)).product();
        let mut last = 0.0;
        for l in m..=lmax {
            let ratio: f64 = (l - m + 1..=l + m).map(|i| i as f64).product();
            let norm =
                ((2 * l + 1) as f64 / (4.0 * PI * ratio)).sqrt() * if m == 0 { 1.0 } else { 2.0 };
            values.extend([norm * now * cos, -norm * now * sin]);
            let next = ((2 * l + 1) as f64 * z * now - (l + m) as f64 * last) / (l + 1 - m) as f64;
            (last, now) = (now, next);
        }
    }
    values
}

fn random_alm(rows: usize, lmax: usize) -> (Array, Alm) {
    let values = random([rows, (lmax + 1) * (lmax + 2)], lmax as u64);
    (values.clone(), Alm::new(on_cpu(&values), lmax).unwrap())
}

#[test]
fn harmonics_match_direct_sums() {
    // Among these are odd resolutions, orders that wrap around a ring, and a part-filled block of maps.
    for (nside, lmax, rows) in [(1, 0, 1), (1, 2, 2), (3, 20, 19), (5, 3, 1), (8, 40, 3)] {
        let (sphere, (values, alm)) = (Sphere::new(nside, lmax).unwrap(), random_alm(rows, lmax));
        let bases: Vec<_> =
            sphere.healpix().angles().into_iter().map(|at| basis(lmax, unit_vector(at))).collect();
        let want =
            Array::from_fn([rows, bases.len()], |row, p| dot(values.row_values(row), &bases[p]));
        close(format!("{sphere:?}"), &read(sphere.synthesis(&alm).unwrap()), want.values(), 1e-13);
    }
}

#[test]
fn harmonics_pass_the_dot_product_test() {
    for (nside, lmax, rows) in [(1, 0, 1), (3, 20, 19), (7, 9, 2), (40, 119, 2)] {
        let (sphere, (values, alm)) = (Sphere::new(nside, lmax).unwrap(), random_alm(rows, lmax));
        let maps = random([rows, 12 * nside * nside], 1);
        let sums = read(sphere.quadrature(on_cpu(&maps)).unwrap().0);
        let width = values.shape()[1];
        let weighted = Array::from_fn(values.shape(), |row, at| {
            sums[row * width + at] * if at < 2 * (lmax + 1) { 1.0 } else { 2.0 }
        });
        let made = read(sphere.synthesis(&alm).unwrap());
        let gap = dot(&made, maps.values()) - dot(values.values(), weighted.values());
        assert!(gap.abs() < 1e-13 * dot(&made, &made).sqrt(), "{sphere:?}: {gap:e}");
    }
}

/// The harmonics at one pixel in each of the first rings.
fn at_pixels(sphere: &Sphere, pixels: &[usize]) -> Array {
    let shape = [pixels.len(), sphere.healpix().pixels()];
    let spikes = Array::from_fn(shape, |row, p| f64::from(p == pixels[row]));
    Array::from_tensor(sphere.quadrature(on_cpu(&spikes)).unwrap().0).unwrap()
}

/// The squares of one degree's harmonics add up to `(2 l + 1) / 4π` everywhere. Where `sin θ` is near
/// 0.4, a plain recursion underflows at this degree and loses orders.
#[test]
fn harmonics_keep_every_order_at_the_highest_degree() {
    let lmax = Sphere::MAX_LMAX;
    let sums = at_pixels(&Sphere::new(9, lmax).unwrap(), &[1, 27]);
    for (row, l) in [(0, lmax), (1, lmax), (1, 1000), (0, 40)] {
        let power = |m: usize| {
            let parts = &sums.row_values(row)[m * (2 * lmax + 1 - m) + 2 * l..][..2];
            dot(parts, parts) * if m == 0 { 1.0 } else { 2.0 }
        };
        close(l, &[(0..=l).map(power).sum()], &[(2 * l + 1) as f64 / (4.0 * PI)], 1e-11);
    }
}

#[test]
fn harmonics_rotate_as_their_fields_do() {
    let (lmax, mut stream) = (12, Key::new(3).stream());
    let (values, alm) = random_alm(18, lmax);
    // The first tilts are those at which Euler angles are degenerate.
    for tilt in [0.0, 1e-9, PI, PI - 1e-9, 0.7, 2.9, -1.0] {
        let [first, last, theta, phi] = [(); 4].map(|()| 7.0 * stream.uniform());
        let rotation = Rotation::about_z(last) * Rotation::about_y(tilt) * Rotation::about_z(first);
        let turned = Array::from_tensor(alm.rotate(rotation).unwrap().tensor()).unwrap();
        let from = unit_vector([theta, phi]);
        let [got, want] = [(&turned, rotation.apply(from)), (&values, from)].map(|(alm, at)| {
            (0..18).map(|row| dot(alm.row_values(row), &basis(lmax, at))).collect::<Vec<_>>()
        });
        close(tilt, &got, &want, 1e-13);
    }
}

#[test]
#[ignore = "takes a few seconds"]
fn harmonics_rotate_past_the_degree_where_wigner_matrices_underflow() {
    let (lmax, pixel) = (1100, 30);
    let sphere = Sphere::new(4, lmax).unwrap();
    let at_pole = Array::from_fn([1, (lmax + 1) * (lmax + 2)], |_, at| {
        f64::from(at <= 2 * lmax && at % 2 == 0) * ((at + 1) as f64 / (4.0 * PI)).sqrt()
    });
    let [theta, phi] = sphere.healpix().angles()[pixel];
    let moved = Alm::new(on_cpu(&at_pole), lmax)
        .unwrap()
        .rotate(Rotation::about_z(phi) * Rotation::about_y(theta));
    close("a spike", &read(moved.unwrap().tensor()), at_pixels(&sphere, &[pixel]).values(), 1e-11);
}

#[test]
fn harmonics_do_not_depend_on_the_number_of_threads() {
    let (sphere, maps) = (Sphere::new(24, 71).unwrap(), random([21, 12 * 24 * 24], 2));
    let [one, three] = [1, 3].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let alm = sphere.analysis(on_cpu(&maps), 1).unwrap().rotate(Rotation::about_y(1.0));
            read(sphere.synthesis(&alm.unwrap()).unwrap())
        })
    });
    assert!(one == three);
}

#[test]
fn harmonics_point_a_beam_as_documented() {
    let (lat, lst) = (53.2f64, 40f64);
    let up = Pointing::ZENITH.to_equatorial(lat, lst).apply([0.0, 0.0, 1.0]);
    close("the zenith", &up, &unit_vector([(90.0 - lat).to_radians(), lst.to_radians()]), 1e-15);
    close(
        "south",
        &Pointing::ZENITH.to_horizontal().apply([1.0, 0.0, 0.0]),
        &[1.0, 0.0, 0.0],
        1e-15,
    );
    close(
        "east",
        &Pointing::new(90.0, 0.0).to_horizontal().apply([0.0, 0.0, 1.0]),
        &[0.0, 1.0, 0.0],
        1e-15,
    );
}

#[test]
fn harmonics_refuse_what_they_cannot_do() {
    refused(Healpix::of_pixels(100), &["100 pixels", "12 nside²"]);
    refused(Sphere::new(0, 3), &["nside", "1 to 1024"]);
    refused(Sphere::new(4, usize::MAX), &["lmax", "2047"]);
    let (sphere, maps) = (Sphere::new(2, 6).unwrap(), on_cpu(&random([1, 48], 0)));
    refused(sphere.analysis(maps, 3), &["lmax is 6", "at most 5"]);
    refused(sphere.quadrature(on_cpu(&random([1, 12], 0))), &["rows of 48"]);
    refused(sphere.synthesis(&random_alm(1, 5).1), &["lmax 6", "rows of 56"]);
    refused(Alm::new(on_cpu(&random([1, 10], 0)), 2), &["1 x 10", "rows of 12"]);
    refused(random_alm(1, 5).1.rotate(Rotation::about_z(f64::NAN)), &["finite angles"]);
}
