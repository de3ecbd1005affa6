# Installs the peers under .peers. benchmarks/peers runs this from the root, for those it needs.
HERE := benchmarks/peers/install
PIP := .venv/bin/pip --disable-pip-version-check

# An environment each, so that neither decides the versions of the other's dependencies.
.peers/%/.installed: $(HERE)/%.txt
	@echo "Installing $(@D)" >&2
	.venv/bin/python -m venv --clear --without-pip $(@D)
	$(PIP) --python $(@D)/bin/python install --quiet -r $<
	@touch $@

# fauxqs needs Node 22 or newer.
.peers/node/bin/node:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Node 24" >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath .peers/node) --override-channels \
		--channel conda-forge nodejs=24.16

.peers/fauxqs/.installed: $(HERE)/package.json $(HERE)/fauxqs.mjs | .peers/node/bin/node
	@echo "Installing $(@D)" >&2
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && PATH="$(abspath .peers/node/bin):$$PATH" npm install --loglevel=error \
		--no-package-lock --ignore-scripts --no-audit --no-fund --no-update-notifier
	@touch $@

.peers/elasticmq/.installed: $(HERE)/pom.xml
	@command -v mvn >/dev/null || { echo "Install Java and Maven, which ElasticMQ needs" >&2; exit 1; }
	@echo "Installing $(@D)" >&2
	rm -rf $(@D)/lib && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && mvn --batch-mode --quiet -Dmaven.repo.local=repository -DoutputDirectory=lib \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
	@touch $@

# Its own lock file is not used, since a version in it that a registry lacks would stop the build.
.peers/rustack/.installed: $(HERE)/rustack.version
	@command -v cargo >/dev/null || { echo "Install Rust, which builds rustack" >&2; exit 1; }
	@echo "Building $(@D), which takes minutes" >&2
	cargo install --quiet --root $(@D) --no-default-features --features sqs rustack-cli@$$(cat $<)
	@touch $@

.peers/generator/load: $(wildcard benchmarks/generator/*)
	@command -v go >/dev/null || { echo "Install Go, which builds the load generator" >&2; exit 1; }
	cd benchmarks/generator && CGO_ENABLED=0 go build -buildvcs=false -o $(abspath $@)
	@touch $@

# keepq on the Python that PYTHON names, in a folder for that Python: this checkout, or a commit.
.peers/%/checkout/.installed: pyproject.toml constraints.txt
	@echo "Installing $(@D)" >&2
	"$(PYTHON)" -m venv --clear --without-pip $(@D)
	$(PIP) --python $(@D)/bin/python install --quiet -c constraints.txt --editable .
	@touch $@

.peers/%/$(COMMIT)/.installed:
	@echo "Installing $(@D)" >&2
	"$(PYTHON)" -m venv --clear --without-pip $(@D)
	git archive --prefix source/ --output $(@D)/source.tar $(COMMIT)
	tar -xf $(@D)/source.tar -C $(@D)
	$(PIP) --python $(@D)/bin/python install --quiet -c $(@D)/source/constraints.txt $(@D)/source
	@touch $@
