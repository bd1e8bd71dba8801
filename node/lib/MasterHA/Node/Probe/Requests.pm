package MasterHA::Node::Probe::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node;
use MasterHA::Node::Probe::Addresses qw(local_addresses);
use MasterHA::Node::Probe::Knock     ();
use MasterHA::Node::Process          qw(boot_id read_proc);
use MasterHA::Node::Spawn            qw(run_program);

# Two logins with the same machine see the same loopback, so one is no independent witness of the other.
sub hello ( $, $ ) {
    my ($network) = ( readlink('/proc/self/ns/net') // '' ) =~ /([0-9]+)/;
    return {
        version  => $MasterHA::Node::VERSION,
        machine  => boot_id() . '/' . ( $network // 0 ),
        uid      => 0 + $>,
        hostname => ( read_proc('sys/kernel/hostname') // '' ) =~ s/\n\z//r,
    };
}

sub knock ( $arguments, $ ) {
    return MasterHA::Node::Probe::Knock::knock( $arguments->%{qw(host port timeout)} );
}

sub addresses ( $, $ ) {
    return { addresses => [ local_addresses() ] };
}

sub free_space ( $arguments, $ ) {
    require MasterHA::Node::Place;
    return { free_bytes => MasterHA::Node::Place::free_bytes( $arguments->{dir} ) };
}

# { has_user, has_password } of the master.info at { path }. The password itself stays here.
sub stored_login ( $arguments, $ ) {
    open my $file, '<', $arguments->{path} or die "$arguments->{path}: $!\n";
    my @is_set = map { ( readline($file) // q{} ) =~ /./ ? 1 : 0 } 1 .. 6;
    close $file or die "$arguments->{path}: $!\n";
    return { has_user => $is_set[4], has_password => $is_set[5] };
}

# Runs ssh from here with { arguments }, for at most { timeout }. Returns { ok, output }.
sub try_ssh ( $arguments, $ ) {
    my $ssh = run_program( $arguments->{timeout}, [ 'ssh', $arguments->{arguments}->@* ] );
    $ssh->{output} .= "no login within $arguments->{timeout} s\n" if $ssh->{timed_out};
    return { ok => $ssh->{status} == 0 ? 1 : 0, output => substr $ssh->{output}, -4096 };
}

# See MasterHA::Node::Probe::Write.
sub try_write ( $arguments, $ ) {
    require MasterHA::Node::Probe::Write;
    return MasterHA::Node::Probe::Write::try_write(%$arguments);
}

1;
