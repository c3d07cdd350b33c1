# yaml-language-server: $schema=plan.schema.json
# A gpuplan plan. Run it with:  gpuplan decide plan.yaml
# Its traffic, load tests and prices are synthetic: replace them with yours.
# Paths are relative to this file. Durations and shares carry their unit (50ms, 1y, 1%).
version: 1
title: Synthetic example
currency: USD

# Demand is worked out for each bucket of this width.
bucket: 5m

# The objective. A load step passes if every target holds at the percentile.
# The targets are ttft, tpot, itl and e2e; state those that you promise.
slo: {ttft: 1s, tpot: 50ms, percentile: 99, error_rate: 1%}

# One pool for each model or tenant that is routed apart.
pools:
  chat:
    # Name the model to check that it fits, and to estimate any config with no load test.
    #   model: meta-llama/Llama-3.1-8B-Instruct
    # A request log or a series: one file, a glob, or a list. With no log, describe it:
    #   traffic: {requests_per_day: 5000000, shape: office_hours, prompt_tokens: 900, output_tokens: 250}
    traffic: synthetic-traffic.csv
    # A replay finds the margin that its bursts need. To state your own:  burst_factor: 1.3
    # The candidate ways to serve it, each load-tested on one replica.
    # With no load test, state the figure:  {gpu: H100-SXM, goodput_rps: 9}
    configs:
      h100: {gpu: H100-SXM, gpus_per_replica: 1, load_tests: synthetic-h100.csv}
      a100: {gpu: A100-SXM-80GB, gpus_per_replica: 1, load_tests: synthetic-a100.csv}

# What you can buy. A price_per_gpu_hour is for one GPU for one hour, and the figures under
# ownership are for one node. max_gpus caps any offer.
offers:
  buy-h100:
    kind: owned
    gpu: H100-SXM
    gpus_per_node: 8
    # This comes to 2.20 a GPU-hour. The monthly cost is for space, staff and support.
    ownership: {node_price: 288000, life: 4y, node_power_kw: 10, pue: 1.6, price_per_kwh: 0.10,
                monthly_cost_per_node: 5680}
  reserve-h100: {kind: committed, gpu: H100-SXM, price_per_gpu_hour: 3.10, gpus_per_node: 8, term: 1y}
  cloud-h100:   {kind: on_demand, gpu: H100-SXM, price_per_gpu_hour: 4.50, warm_minimum_gpus: 2}
  cloud-a100:   {kind: on_demand, gpu: A100-SXM-80GB, price_per_gpu_hour: 2.40, gpus_per_node: 2}
  # Further terms, each optional (see docs/billing.md):
  #   held: {gpus: 8, remaining: 5mo}       on a committed or owned offer
  #   startup_delay: 2m                     on a rented one; the default is 5m
  #   residual: 10%, discount_rate: 8%      under ownership

# Spare GPUs of each type that you own or commit to. They are paid for and serve nothing.
policy: {headroom_gpus: 1}

# Look past the trace (see docs/ahead.md). Any price may be a range: {low: 3, mid: 4.5, high: 6}.
#   scenarios: {doubled: {traffic_factor: 2}, outage: {failed_gpus: 8, required: true}}
#   horizon: {length: 3y, traffic_growth: 30%, rent_change: -15%, discount_rate: 8%}

# What you run today, to show the saving. Or give the bill:  current: {monthly_cost: 90000}
current: {gpus: {reserve-h100: 32}}
