package MasterHA::Cluster::Discovery::Ssh;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(uniq);
use MasterHA::Config::Server;
use MasterHA::Error qw(attempt);
use MasterHA::Host;
use MasterHA::Host::SshOptions qw(option_words);
use MasterHA::Node::Spawn      qw(run_program);

our @EXPORT_OK = qw(find_logins);

# How to log in to each server's host. The manager logs in by address, with an explicit user and port, so what the
# user's SSH config says of the host's name has to go into ours.

use constant { CONFIG_SECONDS => 5, LOGIN_SECONDS => 30 };

# Returns the ssh_ settings of each { hostname, ip }. Those in $settings stay as they are.
sub find_logins ( $settings, @servers ) {
    my @logins = map { _configured( $settings, $_ ) } @servers;
    return @logins if defined $settings->{ssh_user};

    # Only root is sure to read the logs and to set the fence.
    my @others = grep { $logins[$_]{ssh_user} ne 'root' } keys @logins;
    my %hosts  = map  { $_ => _as_root( $settings, $servers[$_], $logins[$_] ) } @others;
    for my $host ( values %hosts ) {
        attempt { $host->open }
    }
    for my $index (@others) {
        $logins[$index]{ssh_user} = 'root'
            if !attempt { $hosts{$index}->call( hello => {}, timeout => LOGIN_SECONDS ) };
        $hosts{$index}->close;
    }
    return @logins;
}

sub _configured ( $settings, $server ) {
    my ( $named, $plain ) = map { _ssh_config( $settings, $_ ) } @$server{qw(hostname ip)};
    my %login = (
        ssh_user => $settings->{ssh_user} // $named->{user}[0] // scalar getpwuid $>,
        ssh_port => $settings->{ssh_port} // $named->{port}[0] // 22,
    );
    my $host = $named->{hostname}[0] // $server->{hostname};
    $login{ssh_host} = $host if lc $host ne lc $server->{hostname} && $host ne $server->{ip};

    my @more;
    for my $option (qw(IdentityFile ProxyJump)) {
        my %is_plain = map  { $_ => 1 } @{ $plain->{ lc $option } // [] };
        my @own      = grep { !$is_plain{$_} } @{ $named->{ lc $option } // [] };
        push @more, map { "-o $option=$_" } grep { !/[\s'"\\]/ } uniq @own;
    }
    $login{ssh_options} = join q{ }, $settings->{ssh_options} // (), @more if @more;
    return \%login;
}

# It connects nowhere.
sub _ssh_config ( $settings, $host ) {
    my $ssh = run_program( CONFIG_SECONDS, [ qw(ssh -G -T), option_words( $settings->{ssh_options} ), '--', $host ] );
    my %values;
    while ( $ssh->{status} == 0 && $ssh->{output} =~ /^([a-z]+) (.+)$/mg ) { push @{ $values{$1} }, $2 }
    return \%values;
}

sub _as_root ( $settings, $server, $login ) {
    my %own    = ( %$server{qw(hostname port)}, %$login, ssh_user => 'root' );
    my $config = MasterHA::Config::Server->new( section => 'server', own => \%own, inherited => $settings );
    return MasterHA::Host->new( config => $config->set_addresses( $server->{ip}, $own{ssh_host} // $server->{ip} ) );
}

1;
