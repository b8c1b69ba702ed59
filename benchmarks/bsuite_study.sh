#!/usr/bin/env bash
# The sweeps behind docs/results/bsuite.md and paper.md.
# Usage: benchmarks/bsuite_study.sh PART [flags of `ensembayes sweep`]
# A part resumes if it is run again. Its finished runs are kept in results/PART.
set -euo pipefail
cd "$(dirname "$0")/.."
part=${1:-}
extra=("${@:2}")

# Of an experiment's n ids, those at (i + 1/2) n / 5: one for each noise level or scale, and evenly spread sizes.
five_ids=(
    {bandit,catch,mnist,mountain_car,cartpole}{,_noise,_scale}/{2,6,10,14,18} discounting_chain/{2,6,10,14,18}
    {memory_len,umbrella_length,umbrella_distract}/{2,6,11,16,20} memory_size/{1,5,8,11,15}
)

run() { ensembayes sweep --first-seed 100 "$@" --stop-when-solved --out "runs/$part" ${extra[@]+"${extra[@]}"}; }

compare() {
    local runs=("$1" --episodes "$2" --first-seed 101 --seeds 3)
    run "${runs[@]}"
    run "${runs[@]}" --agents bootdqn-prior bootdqn --preset paper
    run "${runs[@]}" --preset paper --label "${@:3}"
}

case $part in
study)
    run "${five_ids[@]}" deep_sea deep_sea_stochastic cartpole_swingup --env-arg pixels=unsigned
    ;;
study-101)
    run deep_sea_stochastic --first-seed 101 # a failure at seed 100 shaped the agent
    ;;
rivals)
    run "${five_ids[@]}" --env-arg pixels=unsigned --agents bootdqn-prior dqn --preset paper
    ;;
memory)
    run memory_len/{2,6,11,16,20} memory_size --memory
    ;;
baseline)
    run deep_sea_stochastic/{2,6,10,14,18} --agents bootdqn-prior --preset bsuite --label bsuite \
        --replay-capacity 10000 --negative-slope 0.01
    ;;
rivals-exploration)
    run deep_sea cartpole_swingup --agents bootdqn-prior --preset paper
    run deep_sea_stochastic --first-seed 103 --agents bootdqn-prior --preset paper
    ;;
sizes)
    for size in 10 20 30; do
        run deep_sea --env-arg size=$size --seeds 5
        run deep_sea --env-arg size=$size --seeds 5 --agents bootdqn-prior --preset paper
    done
    ;;
paper)
    compare deep_sea/0 1000 paper
    compare deep_sea_stochastic/0 1000 paper
    compare mountain_car/0 50 paper
    compare cartpole_swingup/0 400 paper-sd1 --likelihood-sd 1
    for scale in 15 30; do
        run cartpole_swingup/0 --episodes 400 --first-seed 101 --seeds 3 \
            --agents bootdqn-prior --preset paper --prior-scale $scale --label $scale
    done
    ;;
*)
    echo "name a part: study, study-101, rivals, memory, baseline, rivals-exploration, sizes or paper" >&2
    exit 2
    ;;
esac
python benchmarks/collect_results.py "runs/$part" "results/$part"
