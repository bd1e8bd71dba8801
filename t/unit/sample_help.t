use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::More;

use Test::Files qw(checkout run_program);

for my $name (qw(master_ip_failover master_ip_online_change power_manager send_report)) {
    my @script = ( '', $^X, checkout("samples/scripts/$name") );
    my $help   = run_program( @script, '--help' );
    like "$help->{exit}$help->{err} $help->{out}", qr/\A0 NAME\s+$name - .*SYNOPSIS/s, "$name --help";
    is run_program( @script, qw(--help --command=stop) )->{exit}, 1, 'which never passes for a call that worked';
}

done_testing;
