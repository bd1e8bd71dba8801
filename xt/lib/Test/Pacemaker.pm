package Test::Pacemaker;
use v5.26;
use Moo;
use experimental 'signatures';

# Real Corosync and Pacemaker beside a Test::Cluster, with MasterHA installed as a package would install it.

use List::Util qw(first);
use Test::Cluster::Host;
use Test::Cluster::Util qw(cache_dir checkout slurp wait_for);
use Test::Pacemaker::Node;

use constant HACLUSTER => 64_189;

has cluster => ( is => 'ro', required => 1 );

# A database server's name puts the node on its host. Any other gets a host of its own.
has names => ( is => 'ro', required => 1 );

# The text of /etc/masterha/app1.cnf.
has config => ( is => 'ro', required => 1 );

sub packages ()   { return cache_dir() . '/pacemaker' }
sub nodes ($self) { return @{ $self->{nodes} } }

sub node ( $self, $name ) {
    return first { $_->name eq $name } $self->nodes;
}

sub BUILD ( $self, $ ) {
    my @layers = ( $self->_install, packages() . '/usr' );
    $self->{nodes} = [ map { Test::Pacemaker::Node->new( name => $_, host => $self->_host($_), layers => \@layers ) }
            @{ $self->names } ];
    $_->boot( $self->_etc ) for $self->nodes;
    return;
}

sub start ($self) {
    $_->spawn(qw(corosync -f)) for $self->nodes;
    for my $node ( $self->nodes ) {
        wait_for 'Corosync on ' . $node->name, sub { $node->run(qw(corosync-quorumtool -s))->exit == 0 };
        $node->spawn('pacemakerd');
    }
    wait_for 'Pacemaker to take its settings',
        sub { $self->tool(qw(crm_attribute --name dc-deadtime --update 3s))->exit == 0 }, 90;
    wait_for 'the nodes to join', sub { ( () = $self->status =~ /<node [^>]*online="true"/g ) == $self->nodes }, 90;

    # Its nodes share one machine's load, at which Pacemaker would slow down.
    $self->tool(qw(crm_attribute --name load-threshold --update 1000%))->check;
    return $self->configure( resources => '<primitive id="fence" class="stonith" type="fence_stand_in"/>' );
}

sub tool ( $self, @command ) {
    return ( first { $_->is_on } $self->nodes )->run(@command);
}

sub configure ( $self, $section, $xml ) {
    $self->tool( qw(cibadmin -C -o), $section, '-p', { stdin => $xml } )->check;
    return $self;
}

sub status ($self) {
    return $self->tool(qw(crm_mon --output-as=xml))->stdout;
}

# The names of the nodes where it is up.
sub where ( $self, $resource ) {
    my @names = sort $self->status =~
        /<resource id="\Q$resource\E"[^>]* role="Started"[^>]* failed="false"[^>]*>\s*<node name="(\w+)"/g;
    return "@names";
}

sub manager_log ( $self, $name ) {
    return slurp( $self->node($name)->dir . '/log/masterha/app1.log' );
}

sub diagnostics ($self) {
    my @parts = map {
        my @lines = grep { /\t(?:notice|warning|error|crit):/ && !/ crm_mon / } split /^/,
            slurp( $_->dir . '/log/pacemaker/pacemaker.log' );
        (
            '--- ' . $_->name . "\n",
            slurp( $_->dir . '/log/corosync/corosync.log' ) =~ /^(.*(?:error|crit).*\n)/mg,
            @lines > 40 ? @lines[ -40 .. -1 ] : @lines,
            $self->manager_log( $_->name )
        )
    } $self->nodes;
    return join q{}, @parts;
}

sub stop ($self) {
    $_->power_off for $self->nodes;
    $_->power_off for @{ $self->{own_hosts} // [] };
    return;
}

sub _host ( $self, $name ) {
    my $cluster = $self->cluster;
    return $cluster->server($name)->host if $name =~ /\Adb/;

    # The test cluster has addresses only for names like its own.
    my $number = 100 + @{ $self->{own_hosts} //= [] };
    my $host   = Test::Cluster::Host->new( name => "db$number", network => $cluster->network, ssh => $cluster->ssh );
    $host->plug_in;
    push @{ $self->{own_hosts} }, $host;
    return $host;
}

sub _install ($self) {
    my $usr = $self->cluster->dir . '/usr';
    system( 'sh', '-ec', <<~'END', 'install', checkout(), $usr ) == 0 or die "Cannot install MasterHA in $usr\n";
        mkdir -p "$2/bin" "$2/share/masterha/pacemaker" "$2/lib/ocf/resource.d/masterha"
        cp -r "$1/bin" "$1/lib" "$1/node" "$2/share/masterha"
        for command in $(ls "$1/bin"); do ln -s "../share/masterha/bin/$command" "$2/bin"; done
        cp "$1/samples/pacemaker/manager" "$2/lib/ocf/resource.d/masterha"
        cp "$1/samples/pacemaker/masterha_alert" "$2/share/masterha/pacemaker"
        cp "$1/xt/lib/Test/Pacemaker/mysqld_port" "$2/lib/ocf/resource.d/masterha"
        install -D "$1/xt/lib/Test/Pacemaker/fence_stand_in" "$2/sbin/fence_stand_in"
        chmod -R a+rX "$2"
        END
    return $usr;
}

sub _etc ($self) {
    my $without = sub ( $file, $name ) { slurp($file) =~ s/^$name:.*\n//mr };
    return (
        passwd => $without->( '/etc/passwd', 'hacluster' )
            . sprintf( "hacluster:x:%d:%1\$d::/var/lib/pacemaker:/usr/sbin/nologin\n", HACLUSTER ),
        group                    => $without->( '/etc/group', 'haclient' ) . sprintf( "haclient:x:%d:\n", HACLUSTER ),
        hosts                    => slurp('/etc/hosts'),
        'masterha/app1.cnf'      => $self->config,
        'masterha_default.cnf'   => "[server default]\n",
        'corosync/corosync.conf' => $self->_corosync_conf,
    );
}

sub _corosync_conf ($self) {
    my $id    = 0;
    my $nodes = join q{},
        map { sprintf "node {\nname: %s\nnodeid: %d\nring0_addr: %s\n}\n", $_->name, ++$id, $_->ip } $self->nodes;
    my $two_node = $id == 2 ? 1 : 0;
    return <<~"END";
        totem {
            version: 2
            cluster_name: masterha
            transport: udpu
            crypto_cipher: none
            crypto_hash: none
        }
        system {
            sched_rr: no
            move_to_root_cgroup: no
        }
        resources {
            watchdog_device: off
        }
        logging {
            to_syslog: no
            to_logfile: yes
            logfile: /var/log/corosync/corosync.log
        }
        quorum {
            provider: corosync_votequorum
            two_node: $two_node
        }
        nodelist {
        $nodes}
        END
}

1;
