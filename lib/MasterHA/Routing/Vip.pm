package MasterHA::Routing::Vip;
use MasterHA::Class;

use MasterHA::Config::Server;
use MasterHA::Decision::VipHealth qw(vip_findings);
use MasterHA::Error               qw(attempt error_kind error_text fail);
use MasterHA::Node::Clock         qw(wait_until);
use MasterHA::Server;

# Moves master_vip. Methods take the config of a server, and do nothing where no virtual IP is configured.

use constant { ANSWER_SECONDS => 5, VERIFY_SECONDS => 2 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );

sub is_configured ( $self, $config = $self->cluster->config->first ) {
    return defined $config->master_vip;
}

# This and add_to are one round trip each, and may be repeated.
sub remove_from ( $self, $config ) {
    return if !$self->is_configured($config);
    my $answer = $self->_change( $config, remove_vip => 'remove', 'from' );
    my $what   = $answer->{was_there} ? 'has been removed from' : 'is not on';
    return $self->log->info( sprintf 'The virtual IP %s %s %s.', $config->master_vip, $what, $config->label );
}

sub add_to ( $self, $config ) {
    return if !$self->is_configured($config);
    my $answer = $self->_change( $config, add_vip => 'add', 'to' );
    $self->log->info( sprintf 'The virtual IP %s is on %s of %s.',
        $config->master_vip, $answer->{interface}, $config->label );
    $self->log->warning("The neighbours were not told, so clients may need a minute to find it: $answer->{unannounced}")
        if $answer->{unannounced};
    return;
}

# Returns undef if a login through the virtual IP reaches that server, and otherwise why not.
sub verify ( $self, $config ) {
    return undef if !$self->is_configured($config);
    my $error;
    wait_until(
        VERIFY_SECONDS,
        sub {
            !( $error = attempt { $self->_check_identity($config) } ) || error_kind($error) eq 'sql';
        }
    );
    return $error
        ? sprintf( 'the virtual IP %s does not lead to %s: %s', $config->master_vip, $config->label,
        error_text($error) )
        : undef;
}

# For the node that holds the lease, or undef.
sub settings ( $self, $config ) {
    return $self->is_configured($config) ? { _arguments($config) } : undef;
}

# For a dry run.
sub describe ( $self, $old, $new ) {
    return if !$self->is_configured($new);
    my ( $vip, $interface ) = ( $new->master_vip, $new->master_vip_interface );
    return "Remove the virtual IP $vip from " . $old->label,
          "Add the virtual IP $vip to "
        . ( $interface ? "$interface of " : q{} )
        . $new->label
        . ', announce it, and log in through it';
}

# Asks all hosts at once, and changes nothing. A host that does not answer is the SSH check's to report.
sub findings ( $self, $topology ) {
    my $master = $topology->master;
    return if !$master || !$self->is_configured( $master->config );
    my ( %requests, %answers );
    for my $snapshot ( grep { $self->_is_worth_asking($_) } @{ $topology->snapshots } ) {
        my $config    = $snapshot->config;
        my %arguments = ( _arguments($config), mysql_port => $snapshot->variable('port') // $config->port );
        attempt { $requests{ $config->id } = $self->cluster->host($config)->ask( check_vip => \%arguments ) };
    }
    for my $id ( keys %requests ) {
        my $error = attempt { $answers{$id} = $requests{$id}->result( timeout => ANSWER_SECONDS ) };
        $answers{$id} = { immovable => error_text($error) } if $error && error_kind($error) eq 'node';
    }
    my $home = $answers{ $master->id };
    $home->{unreached} = $self->verify( $master->config ) if $master->is_alive && $home && $home->{is_here};
    return vip_findings( $topology, \%answers );
}

sub _is_worth_asking ( $self, $snapshot ) {
    return $self->cluster->host( $snapshot->config )->is_open
        || $snapshot->is_alive && !$self->cluster->ssh_problems->{ $snapshot->id };
}

sub _change ( $self, $config, $request, $verb, $preposition ) {
    my ( $answer, %arguments ) = ( undef, _arguments($config) );
    my $error = attempt {
        fail('the config has it as the address of a server. Correct master_vip')
            if grep { $_ eq $arguments{address} }
            map { ( $_->ip // (), $_->ssh_ip // () ) } $self->cluster->config->servers;
        $answer = $self->cluster->host($config)->call( $request => \%arguments, timeout => ANSWER_SECONDS );
    };
    return $answer if !$error;
    fail(
        sprintf(
            'Cannot %s the virtual IP %s %s %s: %s',
            $verb, $config->master_vip, $preposition, $config->label, error_text($error)
        ),
        kind => error_kind($error)
    );
}

# Sessions of its own, since the cluster's hold locks.
sub _check_identity ( $self, $config ) {
    my ( $found, $wanted ) = map { MasterHA::Server->new( config => $_ )->connect(1)->snapshot } _through_vip($config),
        $config;
    my @differences =
        grep { ( $found->variable($_) // q{} ) ne ( $wanted->variable($_) // q{} ) } qw(server_id server_uuid datadir);
    fail( 'another server answers, with server_id ' . $found->server_id ) if @differences;
    return;
}

# A certificate names the server, not the virtual IP.
sub _through_vip ($config) {
    my ($address) = split m{/}, $config->master_vip;
    my %own       = ( %{ $config->own }, hostname => $address, ip => $address );
    $own{ssl_mode} = 'verify_ca' if $config->ssl_mode eq 'verify_identity';
    return MasterHA::Config::Server->new( section => $config->section, own => \%own, inherited => $config->inherited );
}

sub _arguments ($config) {
    my ( $address, $prefix ) = split m{/}, $config->master_vip;
    return address => $address,
        prefix     => $prefix,
        interface  => $config->master_vip_interface,
        sudo       => $config->master_vip_sudo;
}

1;
