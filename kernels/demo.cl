// For each output point: the point that `index` names, scaled, plus the point in the same place.
kernel void gather(global const float4 *points, global const int *index, global float4 *result,
                   float scale)
{
    size_t i = get_global_id(0);
    result[i] = points[index[i]] * scale + points[i];
}
