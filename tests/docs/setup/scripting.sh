stand_in backup
