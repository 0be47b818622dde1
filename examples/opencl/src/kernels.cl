// The two kernels of a cold start.

// From [output][input] to [output / 4][input][4], so that one load serves four outputs.
kernel void repack(global const float *rows, global float4 *blocks) {
    size_t input = get_global_id(0), inputs = get_global_size(0), block = get_global_id(1);
    global const float *first = rows + 4 * block * inputs + input;
    blocks[block * inputs + input] =
        (float4)(first[0], first[inputs], first[2 * inputs], first[3 * inputs]);
}

// From [token][channel] to an image with a column for each token and four channels in a texel.
kernel void to_image(global const float *rows, write_only image2d_t image) {
    int token = get_global_id(0), block = get_global_id(1);
    write_imagef(image, (int2)(token, block), vload4(token * get_global_size(1) + block, rows));
}

// The two kernels of every start.

kernel void from_image(read_only image2d_t image, global float *rows) {
    int token = get_global_id(0), block = get_global_id(1);
    vstore4(read_imagef(image, (int2)(token, block)), token * get_global_size(1) + block, rows);
}

kernel void dense(global const float4 *blocks, global const float *bias, global const float *x,
                  uint inputs, global float *y) {
    size_t token = get_global_id(0), block = get_global_id(1);
    float4 sum = vload4(block, bias);
    for (uint input = 0; input < inputs; input++) {
        sum += blocks[block * inputs + input] * x[token * inputs + input];
    }
    vstore4(tanh(sum), token * get_global_size(1) + block, y);
}
