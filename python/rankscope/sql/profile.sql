/* Calls, time and bytes for each rank and function: the report's `calls`.
   A message counts for the call that posted it, with the size that it turned out to have. */
WITH sent AS (
    SELECT rank, call, sum(bytes) AS bytes FROM messages GROUP BY rank, call
), arrived AS (
    SELECT rank, call, sum(bytes) AS bytes FROM receives WHERE end_ns IS NOT NULL GROUP BY rank, call
)
SELECT
    calls.rank,
    calls.name,
    sum(calls.count) AS count,
    sum(calls.time_ns) AS time_ns,
    sum(coalesce(sent.bytes, calls.bytes_sent, 0)) AS bytes_sent,
    sum(coalesce(arrived.bytes, calls.bytes_received, 0)) AS bytes_received
FROM calls
LEFT JOIN sent ON sent.rank = calls.rank AND sent.call = calls.call
LEFT JOIN arrived ON arrived.rank = calls.rank AND arrived.call = calls.call
GROUP BY calls.rank, calls.name
ORDER BY calls.rank, calls.name
