from .api import embed as embed
from .api import features as features
from .api import inspect as inspect
from .api import report as report
from .api import rollback as rollback
from .api import suggest as suggest
from .api import tune as tune
from .cache.clearing import cache_usage as cache_usage
from .cache.clearing import clear_cache as clear_cache
from .config import StudyConfig as StudyConfig
from .config import read_study as read_study
from .data.cohort import load_cohort as load_cohort
from .data.datasets.fetch import fetch as fetch
from .errors import BusError as BusError
from .model.adaptation import adapt as adapt
from .model.evaluation import evaluate as evaluate
from .model.predicting import predict as predict
from .model.predictor import load_model as load_model
from .model.promotion import promote as promote
from .study.export import export as export
from .study.export import load_graph as load_graph
from .study.locked_test import lock_test_set as lock_test_set
from .study.runner import run_study as run_study

__version__: str
