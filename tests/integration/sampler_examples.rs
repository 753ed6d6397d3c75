//! The examples of the page on samplers.

mod zz0 {
    use rheplicant::{Key, var};
    use rheplicant_infer::{Auto, Custom, Distribution, Prior};

    #[test]
    fn main() -> rheplicant_infer::Result<()> {
        let (minutes, kelvin) = ([0.0, 2.0, 4.0, 8.0, 16.0], [399.8, 361.2, 336.5, 313.9, 301.5]);
        let cooling = Custom::builder()
            .latent("end", Prior::normal(300.0, 20.0))
            .latent("start", Prior::uniform(var("end"), 500.0))
            .latent("time", Prior::log_uniform(0.1, 100.0))
            .log_likelihood(|p| {
                let model = |t: f64| p[0] + (p[1] - p[0]) * (-t / p[2]).exp();
                let each = |(&t, y)| Distribution::student_t(4.0, model(t), 0.3).log_density(y);
                minutes.iter().zip(kelvin).map(each).sum()
            })
            .build()?;
        let summary = cooling.sample(Auto::default(), Key::new(1))?.summary();
        assert!(summary.converged() && (summary.latents["time"][0].mean - 4.0).abs() < 0.1);
        Ok(())
    }
}
mod zz1 {
    use rheplicant::Key;
    use rheplicant_infer::{Block, Custom, Distribution, Plan, Prior};

    #[test]
    fn main() -> rheplicant_infer::Result<()> {
        let data = [2.9, 3.4, 2.6, 3.3, 2.2, 3.8];
        let custom = Custom::builder()
            .latent("mean", Prior::cauchy(0.0, 10.0))
            .latent("variance", Prior::inverse_gamma(3.0, 1.0))
            .log_likelihood(|p| {
                data.iter().map(|&y| Distribution::normal(p[0], p[1].sqrt()).log_density(y)).sum()
            })
            .build()?;
        let variance = Block::new(["variance"]).gibbs(move |p, stream| {
            let squares: f64 = data.iter().map(|y| (y - p[0]).powi(2)).sum();
            vec![Distribution::inverse_gamma(3.0 + 6.0 / 2.0, 1.0 + squares / 2.0).draw(stream)]
        });
        let summary =
            custom.sample(Plan::new([Block::new(["mean"]), variance]), Key::new(1))?.summary();
        assert!(summary.converged());
        Ok(())
    }
}
#[test]
fn zzd0() -> Result<(), rheplicant_infer::Error> {
    use rheplicant::Key;
    use rheplicant_infer::{Auto, Custom, Distribution, Prior};

    let counts = [3.0, 7.0, 4.0, 6.0];
    let custom = Custom::builder()
        .latent("rate", Prior::gamma(2.0, 1.0))
        .log_likelihood(|x| {
            counts.iter().map(|&n| Distribution::poisson(x[0]).log_density(n)).sum()
        })
        .build()?;
    let summary = custom.sample(Auto::default(), Key::new(1))?.summary();
    assert!((summary.latents["rate"][0].mean - 22.0 / 5.0).abs() < 0.15);
    Ok::<(), rheplicant_infer::Error>(())
}
#[test]
fn zzd1() {
    use rheplicant_infer::Distribution;

    let counts = Distribution::poisson(2.0);
    assert!((counts.log_density(0.0) + 2.0).abs() < 1e-12);
    assert_eq!(counts.quantile(0.5), 2.0);
}
