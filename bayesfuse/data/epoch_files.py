"""Files of EEG or MEG epochs."""

from os import PathLike
from pathlib import Path

import mne

_READERS = {".set": mne.read_epochs_eeglab, ".fif": mne.read_epochs}


def read_epochs(path: str | PathLike[str]) -> mne.BaseEpochs:
    """Read epochs that EEGLAB or MNE saved.

    Parameters
    ----------
    path : path-like
        A ``.set`` or a ``.fif`` file.

    Returns
    -------
    mne.Epochs
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _READERS:
        raise ValueError(f"`path` must name an EEGLAB .set or an MNE .fif file, not {str(path)!r}.")
    return _READERS[suffix](path, verbose="error")
