# Installs the third-party clients under .clients. `make test-clients` runs this from the root.
HERE := tests/clients
PIP := .venv/bin/pip --disable-pip-version-check

all: $(addprefix .clients/,$(addsuffix /.installed,python query moto node java go))

# Separate environments, because their versions of botocore clash.
.clients/%/.installed: $(HERE)/%/requirements.txt
	@echo "Installing $(@D)" >&2
	.venv/bin/python -m venv --clear --without-pip $(@D)
	$(PIP) --python $(@D)/bin/python install --quiet --no-compile -r $<
	@touch $@

.clients/node/.installed: $(HERE)/node/package.json $(wildcard $(HERE)/node/*.js)
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm install --loglevel=error --no-package-lock --ignore-scripts \
		--no-audit --no-fund --no-update-notifier
	@touch $@

.clients/java/lib: $(HERE)/java/pom.xml
	rm -rf $@ && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && mvn --batch-mode --quiet -Dmaven.repo.local=repository -DoutputDirectory=lib \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies

.clients/java/.installed: $(HERE)/java/Stories.java .clients/java/lib
	javac -encoding UTF-8 -cp '$(@D)/lib/*' -d $(@D) $<
	@touch $@

.clients/go/.installed: $(wildcard $(HERE)/go/*)
	cd $(HERE)/go && go test -c -vet=off -o $(abspath $(@D))/stories
	@touch $@
