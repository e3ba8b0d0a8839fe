PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --quiet --disable-pip-version-check
# Tests that share fixtures stay in one process: see tests/conftest.py.
PYTEST := $(BIN)/pytest -ra -n 2 --dist loadgroup
INSTALLED := .venv/installed
ESLINT := node_modules/.bin/eslint
OLDEST := .tools/oldest-ray
# Only root can take the network away.
LOOPBACK_ONLY := $(if $(filter 0,$(shell id -u)),unshare --net sh -c 'ip link set lo up && exec "$$@"' -)

# The tests start hundreds of Pythons, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install run smoke test test-quick test-slow test-oldest-ray test-gpu lint bench contract schemas

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rollmark needs Python 3.11 or newer")'
	$(PYTHON) -m venv .venv
	$(PIP) install -c constraints.txt -e '.[learn,suite,dev]'
	touch $@

# The dashboard is written whether or not the test passes.
run: install
	$(BIN)/rollmark run learning_tests --smoke; status=$$?; \
	$(BIN)/rollmark dashboard --out dashboard && exit $$status

smoke: install
	tests/install_programs.sh smoke
	$(BIN)/rollmark run '*_tests' --smoke --no-skips

test: install
	tests/install_programs.sh test
	$(PYTEST)

test-quick: install
	$(PYTEST) -m 'not slow and not integration'

test-slow: install $(OLDEST)/installed
	tests/install_programs.sh slow
	$(PIP) install -c constraints.txt -e '.[slow]'
	status=0; $(BIN)/pytest -m slow -ra || status=1; $(MAKE) test-oldest-ray && exit $$status

# A plain install, with the oldest Ray that Rollmark supports and the newest of all else.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet -e . ray==2.55.0 hypothesis pytest pytest-timeout pytest-xdist
	touch $@

test-oldest-ray: $(OLDEST)/installed
	rm -f $(OLDEST)/report.xml
	$(LOOPBACK_ONLY) $(OLDEST)/bin/pytest -m 'not slow' --junitxml $(OLDEST)/report.xml \
	  tests/test_plain_install.py tests/runner/test_bad_scripts.py tests/clusters/local
	$(OLDEST)/bin/python tests/contract/check_report.py $(OLDEST)/report.xml

test-gpu: install
	$(BIN)/pytest -m gpu -ra

$(ESLINT): package-lock.json
	tests/install_programs.sh lint
	npm ci --silent
	touch $@

lint: install $(ESLINT)
	$(ESLINT) --max-warnings 0 src
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every benchmark runs, and a missed target fails at the end.
bench: install
	status=0; for script in $$(grep -l '^if __name__' benchmarks/*.py); do \
	  echo "== $$script"; $(BIN)/python $$script || status=1; done; exit $$status

contract: install
	tests/contract/run.sh

schemas: install
	$(BIN)/python schemas/generate.py
	$(BIN)/python -m docs.generate
