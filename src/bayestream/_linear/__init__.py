"""The linear engine, which `Regression` uses directly and a `GLM` at each of its steps.

    y = Xβ + Zu + ε,        ε ~ N(0, σ²W⁻¹),        u ~ N(0, σ²Λ(θ)Λ(θ)ᵀ)

β has the *fixed effects*: the formula's plain terms. u has the *random effects*: its groups and the
coefficients of its smooths, whose *variance components* θ are learned. W has the rows' weights.

1. **Sufficient statistics.** A `Factor` holds [X y]ᵀW[X y] = UᵀDU. If there is a Z, a `Summary`
   holds that and the cross-products with Z. No prior is in either, so they add, fade and widen.
2. **Random effects** (`mixed`). REML chooses θ. Integrating u out leaves another `Factor` of [X y],
   the Schur complement. Without a Z there is nothing to do.
3. **Fixed effects** (`fixed_effects`). The prior's pseudo-observations are learned into that
   factor, which gives the posterior of β and σ². `kernels.solve` has the equations of each prior.
4. **Answers.** A `Solution` gives any linear combination of β and u as `Loadings`, and from those
   come predictions, differences and the `LinearPosterior`.
"""
