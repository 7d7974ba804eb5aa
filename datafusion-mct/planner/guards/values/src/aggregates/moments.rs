//! The means and centred sums of pairs of numbers, from which variances, correlations and
//! regressions follow. The guards in `sliding_frames` and `grouped_correlation` share them.

/// Sums are of distances from the means, so a large offset in the values costs no digits.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Moments {
    pub count: u64,
    pub mean_x: f64,
    pub mean_y: f64,
    /// The sum of `(x - mean_x)²`.
    pub xx: f64,
    /// The sum of `(y - mean_y)²`.
    pub yy: f64,
    /// The sum of `(x - mean_x)(y - mean_y)`.
    pub xy: f64,
}

impl Moments {
    pub fn of(x: f64, y: f64) -> Self {
        let distance_from_itself = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let xx = distance_from_itself(x);
        let yy = distance_from_itself(y);
        Self {
            count: 1,
            mean_x: x,
            mean_y: y,
            xx,
            yy,
            xy: xx * yy,
        }
    }

    /// The moments of both sets of pairs, by the formulas of Chan, Golub and LeVeque.
    pub fn merge(self, other: Self) -> Self {
        if self.count == 0 {
            return other;
        }
        if other.count == 0 {
            return self;
        }
        let count = self.count + other.count;
        let share = other.count as f64 / count as f64;
        let weight = self.count as f64 * share;
        let dx = other.mean_x - self.mean_x;
        let dy = other.mean_y - self.mean_y;
        Self {
            count,
            mean_x: self.mean_x + dx * share,
            mean_y: self.mean_y + dy * share,
            xx: self.xx + other.xx + weight * dx * dx,
            yy: self.yy + other.yy + weight * dy * dy,
            xy: self.xy + other.xy + weight * dx * dy,
        }
    }

    /// Of one argument, that is its variance.
    pub fn population_covariance(self) -> Option<f64> {
        (self.count > 0).then(|| self.xy / self.count as f64)
    }

    pub fn sample_covariance(self) -> Option<f64> {
        (self.count > 1).then(|| self.xy / (self.count - 1) as f64)
    }

    /// It is NULL or NaN where DataFusion's correlation of a whole table is.
    pub fn correlation(self) -> Option<f64> {
        match (self.mean_x.is_nan(), self.mean_y.is_nan()) {
            (true, true) => Some(f64::NAN),
            (false, false) if self.both_vary() => {
                let product = self.xx * self.yy;
                // One root rounds less, but the product may be out of range.
                let scale = if product.is_normal() {
                    product.sqrt()
                } else {
                    self.xx.sqrt() * self.yy.sqrt()
                };
                Some((self.xy / scale).clamp(-1.0, 1.0))
            }
            _ => None,
        }
    }

    pub fn slope(self) -> Option<f64> {
        (self.count > 1 && self.xx != 0.0).then(|| self.xy / self.xx)
    }

    pub fn intercept(self) -> Option<f64> {
        Some(self.mean_y - self.slope()? * self.mean_x)
    }

    pub fn r_squared(self) -> Option<f64> {
        self.both_vary()
            .then(|| self.xy * self.xy / (self.xx * self.yy))
    }

    fn both_vary(self) -> bool {
        self.count > 1 && self.xx != 0.0 && self.yy != 0.0
    }
}
