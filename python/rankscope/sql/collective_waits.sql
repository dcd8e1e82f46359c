-- How long each rank waited for others to come, in MPI's blocking collectives and in NCCL's.
--
-- A rank has waited for the last member that came before it left. In a broadcast or a scatter that
-- is the root, if the root was late. A running maximum finds that member without pairing all ranks.
WITH parts AS (
    SELECT * FROM collectives
    WHERE start_ns IS NOT NULL AND end_ns IS NOT NULL
        AND substr(name, 1, 5) <> 'MPI_I' AND name NOT LIKE '%init%'
), moments AS (
    SELECT communicator, sequence, rank, name, root, start_ns, start_ns AS moment, 0 AS is_end FROM parts
    UNION ALL
    SELECT communicator, sequence, rank, name, root, start_ns, end_ns, 1 FROM parts
), known AS (
    SELECT
        rank, name, start_ns, is_end,
        max(start_ns) OVER so_far AS last_came,
        max(CASE WHEN rank = root AND (name LIKE '%cast%' OR name LIKE '%Scatter%') THEN start_ns END)
            OVER so_far AS root_came
    FROM moments
    WINDOW so_far AS (
        PARTITION BY communicator, sequence ORDER BY moment, is_end ROWS UNBOUNDED PRECEDING
    )
)
SELECT
    rank,
    name,
    count(*) AS count,
    sum(CASE WHEN root_came > start_ns THEN root_came ELSE last_came END - start_ns) AS waiting_ns
FROM known
WHERE is_end = 1
GROUP BY rank, name
ORDER BY rank, name
