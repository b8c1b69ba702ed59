#!/usr/bin/env bash
# The sweeps behind docs/results/bsuite.md.
# Usage: benchmarks/bsuite_study.sh PART [flags of `ensembayes sweep`]
# A part resumes if it is run again. Its finished runs are kept in results/PART.
set -euo pipefail
cd "$(dirname "$0")/.."
part=${1:-}
extra=("${@:2}")

# Of an experiment's n ids, those at (i + 1/2) n / 5, so that sizes are evenly spread.
five_ids=(
    discounting_chain/{2,6,10,14,18} memory_size/{1,5,8,11,15}
    {memory_len,umbrella_length,umbrella_distract}/{2,6,11,16,20}
)

run() { ensembayes sweep --first-seed 100 "$@" --stop-when-solved --out "runs/$part" ${extra[@]+"${extra[@]}"}; }

case $part in
study)
    run "${five_ids[@]}" {bandit,catch,mnist,mountain_car,cartpole}{{,_scale}/{2,18},_noise/{2,10,18}} \
        deep_sea{,_stochastic}/{2,6,11,16,20} cartpole_swingup/{2,6,10,14,18} \
        --env-arg pixels=unsigned --memory --first-seed 300
    ;;
signed)
    run mnist/2 mnist_noise/{2,10,18} mnist_scale/2 --memory --first-seed 300
    ;;
rivals)
    run "${five_ids[@]}" {bandit,catch,mnist,mountain_car,cartpole}{,_noise,_scale}/{2,6,10,14,18} \
        --env-arg pixels=unsigned --agents bootdqn-prior dqn --preset paper
    ;;
rivals-exploration)
    run deep_sea cartpole_swingup --agents bootdqn-prior --preset paper
    run deep_sea_stochastic --first-seed 103 --agents bootdqn-prior --preset paper
    ;;
*)
    echo "name a part: study, signed, rivals or rivals-exploration" >&2
    exit 2
    ;;
esac
python benchmarks/collect_results.py "runs/$part" "results/$part"
