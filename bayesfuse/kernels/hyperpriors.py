"""The fixed numbers in the priors."""

from dataclasses import dataclass, fields

# A Gamma prior of this shape is nearly flat in the logarithm.
VAGUE_SHAPE = 0.1


@dataclass(frozen=True)
class Hyperpriors:
    """The fixed numbers in a decomposition's priors, for data divided by `scale`.

    The defaults are nearly flat in the logarithm of every size, and need no tuning. The two Gamma
    shapes are 0.1 by default, and in the SLCM 1, as published.

    Parameters
    ----------
    scale : float, optional
        The data's typical size in their own units. By default, their root mean square.
    relevance_shape, relevance_rate : float, optional
        Gamma prior of each component's precision (normal factors) or rate (Laplace factors).
        The default rate lets a surplus component shrink to 1e-8 of `scale`.
    noise_shape, noise_rate : float, optional
        Gamma prior of the noise precision. The default rate is 1e-12 times the number of
        observed cells: it holds the noise above 1e-6 of `scale`, where rounding takes over.
    level_shape : float
        Shape and rate of the Gamma prior of each trial's (or voxel's) relative noise precision.
    covariance_dof : float
        Degrees of freedom, beyond its size, of the Wishart prior of the channels' precision.
    smoothness_median, smoothness_spread : float
        Log-normal prior of each time course's smoothness length, in samples.
    loading_mean_sd : float
        Normal prior of the mean of a component's trial loadings, in units of their spread.
    delay_median, delay_spread : float
        Logit-normal prior of each component's delay scale, as a share of `max_delay`.
    filter_dof : float
        Degrees of freedom of the Student-t prior of a filter's coefficients. Fewer are sparser.
    """

    scale: float | None = None
    relevance_shape: float | None = None
    relevance_rate: float | None = None
    noise_shape: float | None = None
    noise_rate: float | None = None
    level_shape: float = 2.0
    covariance_dof: float = 4.0
    smoothness_median: float = 2.0
    smoothness_spread: float = 1.25
    loading_mean_sd: float = 3.0
    delay_median: float = 0.15
    delay_spread: float = 1.25
    filter_dof: float = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and not 0 < value < float("inf"):
                raise ValueError(f"`{field.name}` must be positive and finite, not {value!r}.")
        if self.delay_median >= 1:
            raise ValueError(f"`delay_median` must be below 1, not {self.delay_median!r}.")
