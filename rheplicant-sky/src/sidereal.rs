//! Sidereal time from the clock.

use sofars::consts::DAYSEC;

/// The Julian date at which Unix time is zero.
const UNIX_EPOCH: f64 = 2_440_587.5;
/// Terrestrial time less UTC, in seconds. An error of a minute here moves the result by 3e-8 degrees.
const TT_AHEAD: f64 = 69.184;

/// The local mean sidereal time in degrees, from 0 up to 360, at a Unix time in seconds and an
/// east longitude in degrees.
///
/// It is the IAU 2006 expression, with UTC in place of UT1, which is good to 0.004 degrees.
pub fn lst_deg(unix_time: f64, longitude_deg: f64) -> f64 {
    let (day, seconds) = (UNIX_EPOCH + unix_time.div_euclid(DAYSEC), unix_time.rem_euclid(DAYSEC));
    let angle = sofars::erst::gmst06(day, seconds / DAYSEC, day, (seconds + TT_AHEAD) / DAYSEC);
    (angle.to_degrees() + longitude_deg).rem_euclid(360.0) % 360.0
}
