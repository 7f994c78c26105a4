"""CLIPstyler (Kwon and Ye, CVPR 2022): a small U-Net, optimised anew for each image."""
