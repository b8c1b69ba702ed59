#!/usr/bin/env bash
# The sweeps behind docs/results/bsuite.md. Usage: benchmarks/bsuite_study.sh PART [flags of `ensembayes sweep`]
# A part resumes if it is run again. Its finished runs are kept in results/PART.
set -euo pipefail
cd "$(dirname "$0")/.."
part=${1:-}
extra=("${@:2}")
both=(--agents smc-dqn bootdqn-prior)

# All parts but the first measured the tabular preset. A later --preset overrides it.
sweep() { ensembayes sweep --preset tabular --first-seed 100 "$@" --stop-when-solved --out "runs/$part" ${extra[@]+"${extra[@]}"}; }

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
default)
    sweep deep_sea_stochastic/{5,12} --preset default --first-seed 103 --seeds 2
    sweep {bandit,catch,mountain_car,cartpole}{/0,_noise/4,_scale/16} cartpole_swingup/{0,10} --preset default
    ;;
sizes)
    for size in 10 20 30; do sweep deep_sea --env-arg size=$size --seeds 5 "${both[@]}"; done
    sweep deep_sea --env-arg size=100 --agents smc-dqn
    ;;
bsuite)
    sweep deep_sea cartpole_swingup "${both[@]}"
    for name in bandit catch cartpole mountain_car; do
        sweep $name/{0,10} ${name}_noise/{4,12} ${name}_scale/{0,16} "${both[@]}"
    done
    sweep mnist/{0,10} mnist_noise/{4,12} mnist_scale/{0,16} discounting_chain/{0,10} "${both[@]}"
    sweep {memory_len,memory_size,umbrella_length,umbrella_distract}/{2,8} "${both[@]}"
    ;;
stochastic)
    sweep deep_sea_stochastic --first-seed 103 "${both[@]}" # failures at seeds 100 to 102 shaped the preset
    ;;
baseline)
    runs=(deep_sea_stochastic/12 --episodes 3000 --first-seed 104 --seeds 5 --agents bootdqn-prior)
    sweep "${runs[@]}"
    sweep "${runs[@]}" --ensemble-size 20 --batch-size 128 --label bsuite-size
    ;;
bandit-noise)
    sweep bandit_noise/{4,12} --seeds 5 "${both[@]}"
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
    echo "name a part: default, sizes, bsuite, stochastic, baseline, bandit-noise, paper or ablation" >&2
    exit 2
    ;;
esac
python benchmarks/collect_results.py "runs/$part" "results/$part"
