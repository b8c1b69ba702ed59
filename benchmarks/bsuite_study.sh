#!/usr/bin/env bash
# The sweeps behind docs/results/bsuite.md and presets.md.
# Usage: benchmarks/bsuite_study.sh PART [flags of `ensembayes sweep`]
# A part resumes if it is run again. Its finished runs are kept in results/PART.
set -euo pipefail
cd "$(dirname "$0")/.."
part=${1:-}
extra=("${@:2}")
both=(--agents smc-dqn bootdqn-prior)

# Of an experiment's n ids, those at (i + 1/2) n / 5: one for each noise level or scale, and evenly spread sizes.
five_ids=(
    {bandit,catch,mnist,mountain_car,cartpole}{,_noise,_scale}/{2,6,10,14,18} discounting_chain/{2,6,10,14,18}
    {memory_len,umbrella_length,umbrella_distract}/{2,6,11,16,20} memory_size/{1,5,8,11,15}
)

run() { ensembayes sweep --first-seed 100 "$@" --stop-when-solved --out "runs/$part" ${extra[@]+"${extra[@]}"}; }
sweep() { run --preset tabular "$@"; } # a later --preset overrides it

ablate() {
    sweep deep_sea --env-arg size=20 --episodes 400 --seeds 3 --label "$@"
    sweep deep_sea --env-arg size=30 --episodes 700 --seeds 3 --label "$@"
}

compare() {
    local runs=("$1" --episodes "$2" --first-seed 101 --seeds 3)
    sweep "${runs[@]}" --agents smc-dqn bootdqn-prior bootdqn
    sweep "${runs[@]}" --preset paper --label "${@:3}"
}

case $part in
study)
    run "${five_ids[@]}" deep_sea deep_sea_stochastic cartpole_swingup --env-arg pixels=unsigned
    ;;
study-101)
    run deep_sea_stochastic --first-seed 101 # a failure at seed 100 shaped the agent
    ;;
rivals)
    run "${five_ids[@]}" --env-arg pixels=unsigned --agents bootdqn-prior dqn
    ;;
memory)
    run memory_len/{2,6,11,16,20} memory_size --memory
    ;;
baseline)
    run deep_sea_stochastic/{2,6,10,14,18} --agents bootdqn-prior --preset bsuite --label bsuite
    ;;
tabular)
    sweep deep_sea cartpole_swingup "${both[@]}"
    ;;
stochastic)
    sweep deep_sea_stochastic --first-seed 103 "${both[@]}" # failures at seeds 100 to 102 shaped the preset
    ;;
sizes)
    for size in 10 20 30; do sweep deep_sea --env-arg size=$size --seeds 5 "${both[@]}"; done
    sweep deep_sea --env-arg size=100 --agents smc-dqn
    ;;
paper)
    compare deep_sea/0 1000 paper
    compare deep_sea_stochastic/0 1000 paper
    compare mountain_car/0 50 paper
    compare cartpole_swingup/0 400 paper-sd1 --likelihood-sd 1
    for scale in 15 30; do
        sweep cartpole_swingup/0 --episodes 400 --first-seed 101 --seeds 3 \
            --agents bootdqn-prior --prior-scale $scale --label $scale
    done
    ;;
ablation)
    ablate no-reweighting --ess-target 0.999999 --resample-below 0
    ablate no-resampling --resample-below 0
    ablate whole-weights --no-flatten-weights
    ablate every-data-pass --no-lazy-data-pass
    ablate target-weights --reweight-target-pass
    ablate hard-maximum --tie-width 0
    ablate no-guesses --untried-value 0 --clone-jitter 0
    ablate fixed-scales --output-scale 10
    ablate no-whitening --no-whiten-layers
    ablate no-fan-in --no-fan-in-scaling
    ablate repeats --count-repeats
    ablate no-drift-bound --max-drift 1e12
    ablate paper-schedule --update-period 128 --data-moves 100 --target-moves 100 --cycle-length 20
    ;;
*)
    echo "name a part: study, study-101, rivals, memory, baseline, tabular, stochastic, sizes, paper or ablation" >&2
    exit 2
    ;;
esac
python benchmarks/collect_results.py "runs/$part" "results/$part"
