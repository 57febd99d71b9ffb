"""Settings of the search for decay modes."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.dynamics import Seed

Target = Literal["gap", "oscillator_strength", "dipole"]


class ImbalanceSettings(Settings):
    features: int = Field(10, ge=1, le=30)
    """Each greedy search goes on to this many features."""
    beam: int = Field(5, ge=1, le=20)
    """It extends this many of the best sets of each size."""
    neighbours: int = Field(30, ge=2, le=100)
    """The neighbour whose distance sets a frame's smoothing length; at most a tenth of the frames."""
    epochs: int = Field(20, ge=1, le=1000)
    """Steps of Adam for the weights of each set."""
    rate: float = Field(0.01, gt=0, le=1)
    """Its first learning rate, which falls to zero along a cosine."""
    exhaustive: bool = False
    """Train every candidate set from equal weights on all frames, as DADApy does. Otherwise only a shortlist is
    trained, from the weights of the set that it extends and on batches of frames."""
    exclude_own_trajectory: bool = True
    """Frames of one trajectory are not each other's neighbours. If they are, any smooth coordinate scores well."""
    backend: Literal["msml", "dadapy"] = "msml"
    """What trains the weights. `dadapy` needs `MSML_DADAPY_PYTHON` on the computer that runs the job."""

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        if self.backend == "dadapy" and self.exclude_own_trajectory:
            raise InputError(
                "DADApy cannot exclude a frame's own trajectory from its neighbours: set "
                "`imbalance.exclude_own_trajectory` to false as well, or use the backend `msml`."
            )
        return self


class DecayModesSettings(Settings):
    enabled: bool = True
    """Search for decay modes."""
    seed: Seed = 0
    """Seeds the choice of frames, the splits and the null baseline."""
    min_trajectories: int = Field(20, ge=4)
    """Analyse a pair of states if at least this many trajectories hop between them. It cannot be under 4."""
    targets: tuple[Target, ...] = Field(get_args(Target), min_length=1)
    """What the coordinates should predict. `dipole` is the oscillator strength over the gap. Those that the ensemble
    lacks are left out."""
    frames: int = Field(2000, ge=200, le=12_000)
    """About this many frames of half the trajectories serve the search, and as many of the others test its result."""
    bins: int = Field(100, ge=5, le=200)
    """Of the histograms of the Coulomb matrix."""
    threshold: float | None = Field(None, ge=0, lt=0.7)
    """The Jensen-Shannon divergence above which a pair of atoms is a hotspot. Default: what two halves of one state's
    trajectories exceed for any pair in only 5 % of splits."""
    max_hotspots: int = Field(60, ge=1, le=1000)
    """Keep at most this many, the most divergent."""
    fold_equivalent: bool = True
    """Treat coordinates that differ only by equivalent atoms as one."""
    direct_search: bool = True
    """Also search all internal coordinates for the target itself, and let what that finds enter the final ranking."""
    principal_components: int = Field(30, ge=0, le=300)
    """Compare with a search among this many principal components."""
    resamples: int = Field(20, ge=1, le=1000)
    """Repeat the final ranking on this many random halves of the trajectories, to see how stable it is."""
    imbalance: ImbalanceSettings = ImbalanceSettings()
