package MasterHA::Node::Vip::Privilege;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util            qw(first);
use MasterHA::Node::Spawn qw(run_program);

use MasterHA::Node::Process qw(read_proc);

our @EXPORT_OK = qw(check_privileged run_privileged);

# Runs the programs that change the network: as we are, or through sudo.

use constant { SECONDS => 3, CAP_NET_ADMIN => 12 };

sub run_privileged ( $uses_sudo, $name, @arguments ) {
    return _run( $uses_sudo ? ( find_program('sudo'), '-n' ) : (), find_program($name), @arguments );
}

# Dies if run_privileged would be refused, without running the program.
sub check_privileged ( $uses_sudo, $name, @arguments ) {
    my $program = find_program($name);
    if ($uses_sudo) {
        my $sudo = find_program('sudo');
        return if eval { _run( $sudo, '-n', '-l', $program, @arguments ); 1 };
        die "sudo does not allow '$program @arguments' without a password\n";
    }
    my ($capabilities) = ( read_proc('self/status') // q{} ) =~ /^CapEff:\s*\w*(\w{8})$/m;
    return if hex( $capabilities // 0 ) & 1 << CAP_NET_ADMIN;
    die "root lacks CAP_NET_ADMIN there\n" if $> == 0;
    die "the SSH user may not change addresses; log in as root, or set master_vip_sudo=1\n";
}

sub _run (@command) {
    my $run = run_program( SECONDS, \@command );
    return                                     if $run->{status} == 0;
    die "'@command' took over ${\SECONDS} s\n" if $run->{timed_out};
    die "'@command' failed: " . join( q{ }, split q{ }, $run->{output} ) . "\n";
}

# The PATH of an SSH command often lacks sbin.
sub find_program ($name) {
    my @directories =
        ( grep( { m{\A/} } split /:/, $ENV{PATH} // q{} ), qw(/usr/sbin /sbin /usr/bin /bin /usr/local/bin) );
    return ( first { -f && -x } map { "$_/$name" } @directories ) // die "$name is not installed\n";
}

1;
