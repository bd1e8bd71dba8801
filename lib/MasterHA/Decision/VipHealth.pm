package MasterHA::Decision::VipHealth;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Finding qw(finding);

our @EXPORT_OK = qw(vip_findings);

# Is the virtual IP on the master and nowhere else, and could we move it? $answers: those of check_vip, by server id.
sub vip_findings ( $topology, $answers ) {
    my $master    = $topology->master;
    my ($address) = split m{/}, $master->config->master_vip;
    my ($owner) =
        grep { $address eq $_->config->ip || $address eq ( $_->config->ssh_ip // q{} ) } @{ $topology->snapshots };
    return finding(
        error => 'vip_is_own_address',
        $owner, "master_vip is this server's own address", 'Give master_vip an address that no server has'
    ) if $owner;

    my @holders = grep { $_->is_alive } $master,
        grep { !$_->config->no_master } map { $_->snapshot } $topology->replicas;
    return _of_place( $topology, $answers ), _of_followers( $topology, $address ),
        map { _of_holder( $_, $master, $answers->{ $_->id } ) } @holders;
}

sub _of_place ( $topology, $answers ) {
    my $master = $topology->master;
    my ( $vip, $home ) = ( $master->config->master_vip, $answers->{ $master->id } // {} );
    my $flags = $vip =~ /:/ ? ' nodad preferred_lft 0' : q{};
    my @findings;
    push @findings,
        finding(
        warning => 'vip_missing',
        $master, "the master does not have the virtual IP $vip",
        _run_there("ip address add $vip dev $home->{interface}$flags")
        ) if $master->is_alive && $home->{interface} && !$home->{is_here};
    push @findings,
        finding(
        warning => 'vip_unreached',
        $master, "from the manager, $home->{unreached}",
        'Correct the route, firewall or account: a failover that cannot log in through it ends with exit code 10',
        effect => 'degrades'
        ) if $home->{unreached};

    for my $snapshot ( @{ $topology->snapshots } ) {
        my $answer = $answers->{ $snapshot->id };
        next if !$answer || !$answer->{is_here} || $answer->{machine} eq ( $home->{machine} // q{} );
        next if $snapshot->config->ip eq $master->config->ip;
        push @findings,
            finding(
            warning => 'vip_misplaced',
            $snapshot, "it has the virtual IP $vip but is not the master, so clients may reach the wrong server",
            _run_there("ip address del $vip dev $answer->{interface}"), effect => 'degrades'
            );
    }
    return @findings;
}

sub _run_there ($command) {
    return "Run '$command' there", commands => [$command];
}

# A failover repoints them. One that is down just then comes back to a server whose positions mean something else.
sub _of_followers ( $topology, $address ) {
    return if $topology->uses_gtid;
    my @followers = grep {
        my $host = $_->channel->source_host;
        grep { $_ eq $address } $host, @{ $topology->addresses->{$host} // [] }
    } $topology->replicas;
    return map {
        finding(
            warning => 'vip_as_source',
            $_,
            "it replicates through the virtual IP, so if it missed a move it would read the new master at the old one's position",
            "Point it at the master's own address"
        )
    } @followers;
}

sub _of_holder ( $snapshot, $master, $answer ) {
    return finding(
        warning => 'vip_unchecked',
        $snapshot, 'without SSH, the virtual IP cannot be moved there or from there', 'Repair the SSH login',
        effect => 'degrades'
    ) if !$answer;
    return finding(
        error => 'vip_immovable',
        $snapshot, "the virtual IP cannot be moved: $answer->{immovable}", 'Correct that, or unset master_vip',
        effect => 'degrades'
    ) if $answer->{immovable};

    my @findings;
    push @findings,
        finding(
        warning => 'vip_unannounced',
        $snapshot,
        "a move of the virtual IP could not be announced, so clients may need a minute to follow: $answer->{unannounced}",
        'Correct that, or log in as root', effect => 'degrades'
        ) if $answer->{unannounced};
    push @findings,
        finding(
        warning => 'vip_not_served',
        $snapshot,                  "mysqld listens only on @{ $answer->{bound_to} }, not on the virtual IP",
        'Set bind_address=* there', effect => 'degrades'
        ) if $answer->{bound_to};
    push @findings,
        finding(
        warning => 'vip_other_port',
        $snapshot, "its port is not the master's, so clients of the virtual IP would not find it",
        'Use one port on all servers, or set no_master=1', effect => 'degrades'
        ) if $snapshot->config->port != $master->config->port;
    return @findings;
}

1;
