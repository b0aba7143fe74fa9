"""Models for the filter: your own NumPyro function or network, or a built-in one."""

# What is exported "as" itself serves the library's other packages. Only `__all__` is public.
from bnn_drift.models._adapt import from_numpyro
from bnn_drift.models._adapt import thresholds_of as thresholds_of
from bnn_drift.models._data import as_array as as_array
from bnn_drift.models._data import check_finite as check_finite
from bnn_drift.models._data import check_inputs as check_inputs
from bnn_drift.models._data import check_targets as check_targets
from bnn_drift.models._data import in_layout as in_layout
from bnn_drift.models._data import readable as readable
from bnn_drift.models._model import Model as Model
from bnn_drift.models._modules import ModuleModel as ModuleModel
from bnn_drift.models._modules import from_module
from bnn_drift.models._networks import cnn, linear, mlp
from bnn_drift.models._tabular import tabular as tabular
from bnn_drift.models._tangent import Jacobian as Jacobian
from bnn_drift.models._tangent import Linearization as Linearization
from bnn_drift.models._tangent import Tangent as Tangent

__all__ = ["cnn", "from_module", "from_numpyro", "linear", "mlp"]
