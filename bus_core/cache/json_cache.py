# MOVED
# ruff: noqa
from bus_core.cache.files import cached_json as cached_json
from bus_core.cache.files import file_signature as file_signature
