//! What is kept from one sandbox for the next.

use std::rc::Rc;

use fumehood_plan::refusal::Refusal;
use fumehood_plan::{Plan, mounts};
use fumehood_policy::Backend;

use crate::backend::Zygote;

pub(crate) struct Kept {
    pub(super) plan: Rc<Plan>,
    pub(super) zygote: Option<Rc<Zygote>>,
    pub(super) serves_many: bool,
    pub(super) has_served: bool,
}

impl Kept {
    /// Only spares resolving the policy again.
    pub fn for_one(plan: Plan) -> Self {
        Self {
            plan: plan.into(),
            zygote: None,
            serves_many: false,
            has_served: false,
        }
    }

    /// Call it only if [`Self::can_serve_many`].
    pub fn for_many(plan: Plan) -> Self {
        Self {
            zygote: (plan.backend == Backend::Namespaces).then(Rc::default),
            serves_many: true,
            ..Self::for_one(plan)
        }
    }

    pub(super) fn plan_mut(&mut self) -> Result<&mut Plan, Refusal> {
        Rc::get_mut(&mut self.plan)
            .ok_or_else(|| Refusal::request("the last sandbox has not ended"))
    }

    /// A supervisor that has seen a job must fork nothing more, since the fork would hold that job's
    /// data. So there can be no gate, and init must come from a zygote or a template.
    pub fn can_serve_many(plan: &Plan, is_warm: bool) -> bool {
        !plan.network.needs_gate()
            && match plan.backend {
                Backend::Namespaces => mounts::split(plan, 0, 0).is_some(),
                _ => is_warm,
            }
    }
}
