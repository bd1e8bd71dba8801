package Test::Cluster::Ssh;
use v5.26;
use Moo;
use experimental 'signatures';

# The cluster's own keys, and configuration for ssh and sshd that reads nothing of the machine's.

use List::Util qw(first);
use Test::Cluster::Process;
use Test::Cluster::Util qw(cache_dir find_program give_up slurp spew);

has dir       => ( is => 'ro', required => 1 );
has cheap_kex => ( is => 'ro', default  => 1 );
has sshd      => ( is => 'lazy' );

sub config      ($self) { return $self->dir . '/ssh/config' }
sub known_hosts ($self) { return $self->dir . '/ssh/known_hosts' }
sub options     ($self) { return '-F ' . $self->config }
sub user        ($self) { return scalar getpwuid $> }

sub _build_sshd ($self) {
    return ( first { defined && -x } cache_dir() . '/openssh/usr/sbin/sshd', find_program('sshd') )
        // give_up('There is no sshd: run t/setup');
}

sub BUILD ( $self, $ ) {
    my $keys = $self->dir . '/ssh';
    mkdir $keys, oct 700 or give_up("Cannot make $keys: $!");
    my @keygen = ( qw(ssh-keygen -q -t ed25519 -N), '', '-f' );
    $_->check
        for map { Test::Cluster::Process->new( dir => $self->dir, command => [ @keygen, "$keys/$_" ] ) } qw(user host);
    spew( $self->known_hosts, '* ' . slurp("$keys/host.pub") );
    spew( $self->config,      <<~"END" . ( $self->cheap_kex ? "KexAlgorithms curve25519-sha256\n" : '' ) );
        IdentityFile $keys/user
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile $keys/known_hosts
        GlobalKnownHostsFile /dev/null
        UpdateHostKeys no
        END
    return;
}

sub server_config ( $self, $host ) {
    my ( $keys, $ip, $port, $pid_file ) = ( $self->dir . '/ssh', $host->ip, $host->ssh_port, $host->sshd_pid_file );
    my %env = $host->environment;
    my $env = join ' ', map { qq{"$_=$env{$_}"} } sort keys %env;
    return <<~"END" . $self->_helper_programs;
        ListenAddress $ip:$port
        PidFile $pid_file
        HostKey $keys/host
        AuthorizedKeysFile $keys/user.pub
        AuthenticationMethods publickey
        StrictModes no
        UsePAM no
        PermitUserRC no
        MaxStartups 100
        MaxSessions 100
        Subsystem sftp internal-sftp
        SetEnv $env
        END
}

# OpenSSH 9.8 split sshd into several programs, and began to lock out peers whose connections fail.
sub _helper_programs ($self) {
    my $helpers = $self->sshd =~ s{/sbin/sshd\z}{/lib/openssh}r;
    return '' if !-x "$helpers/sshd-session";
    return "PerSourcePenalties no\nSshdSessionPath $helpers/sshd-session\n"
        . ( -x "$helpers/sshd-auth" ? "SshdAuthPath $helpers/sshd-auth\n" : '' );
}

1;
