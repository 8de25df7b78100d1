-- The twin of src/budget/late.ts.

local function renew(operation, state, terms)
  local receipt = operation.receipt
  local found = state.leases and state.leases[receipt]
  if not found and operation.mode ~= "add" and state.mark then return answer(state, terms, 0, 0) end
  local cost = found and operation.mode == "extend" and found[COST] or terms.cost
  set_lease(state, receipt, cost, now + terms.lease, found and found[HOLDER])
  answer(state, terms, 0, receipt)
end

local function backfill(operation, state, terms)
  if state.mark and state.mark.at > now - operation.age then return answer(state, terms, 0, 0) end
  local is_dated = terms.name == "fixed-window" or terms.name == "sliding-window"
  charge(state, terms, terms.cost, is_dated and now + operation.lasts - terms.window or now)
  answer(state, terms, 0, state.receipt)
end
