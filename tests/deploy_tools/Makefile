# Installs the deploy tools under TOOLS. Each Python tool has a virtualenv, since their pins clash.
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: all cdk
all: cdk $(TOOLS)/sam/bin/sam
cdk: $(TOOLS)/cdkpy/bin/aws $(TOOLS)/node/node_modules/.bin/cdk

$(TOOLS)/cdkpy/bin/aws:
	$(PYTHON) -m venv $(TOOLS)/cdkpy
	$(TOOLS)/cdkpy/bin/python $(PIP_INSTALL) -r examples/cdk/requirements.txt awscli==1.46.3

$(TOOLS)/sam/bin/sam:
	$(PYTHON) -m venv $(TOOLS)/sam
	$(TOOLS)/sam/bin/python $(PIP_INSTALL) aws-sam-cli==1.170.0

$(TOOLS)/node/node_modules/.bin/cdk:
	command -v npm >/dev/null || { echo "Install Node and npm, which CDK needs" >&2; exit 1; }
	mkdir -p $(TOOLS)/node
	npm install --prefix $(TOOLS)/node --silent --no-audit --no-fund --no-update-notifier \
		--ignore-scripts aws-cdk@2.1149.0 osls@4.3.1
