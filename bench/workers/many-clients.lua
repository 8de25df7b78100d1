-- For wrk: 10,000 clients behind a proxy.
local requests, n = {}, 0

function init()
  for i = 0, 9999 do
    requests[i] = wrk.format(nil, nil, { ["X-Forwarded-For"] = "10.0." .. math.floor(i / 256) .. "." .. i % 256 })
  end
end

function request()
  n = n + 1
  return requests[n % 10000]
end
