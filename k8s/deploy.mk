# Images and deployments. docs/cluster.md describes the variables.
export CONTEXT NAMESPACE IMAGE REDIS_IMAGE PROMETHEUS_IMAGE GRAFANA_IMAGE
export OVERLAY COMPONENTS WORKERS HOSTS WAIT_SECONDS REUSE
DOCKER ?= docker
BUILD_FLAGS ?=
COMPOSE := $(DOCKER) compose --file docker/compose.yaml --env-file .secrets/compose/stack.env

.PHONY: image deploy test-cluster compose-up compose-down dashboards

image:
	$(DOCKER) build --file docker/Dockerfile --tag "$${IMAGE:-ringspar:0.1.0}" $(BUILD_FLAGS) .

deploy: $(INSTALLED_DEV)
	@$(BIN)/python -m k8s.tools.deploy

# Each wait has its own timeout. The suite's would exit without deleting the namespace.
test-cluster: $(INSTALLED_DEV) tools
	$(BIN)/python -m pytest tests/deploy/on_cluster.py --verbose --exitfirst \
		-o faulthandler_timeout=0 $(PYTEST_FLAGS)

compose-up: $(INSTALLED_DEV) image
	$(BIN)/python -m k8s.tools.compose
	$(COMPOSE) up --detach --wait

compose-down:
	$(COMPOSE) down

dashboards: $(INSTALLED_DEV)
	$(BIN)/python -m k8s.dashboards.generate
