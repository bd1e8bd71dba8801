use v5.26;
use warnings;
use experimental 'signatures';

# The exchange of a server's files for a copy, cut short at every rename.

my $renames_left = -1;

BEGIN {
    *CORE::GLOBAL::rename = sub : prototype($$) { $renames_left-- ? CORE::rename $_[0], $_[1] : die "cut short\n" };
}

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(node/lib t/lib);
use Test::More;

use File::Basename qw(dirname);
use File::Find     qw(find);
use File::Path     qw(make_path remove_tree);
use MasterHA::Node::Rebuild::DataDir;
use MasterHA::Node::Rebuild::Position qw(position_of_copy);
use Test::Files                       qw(read_file scratch write_file);

my $TOP  = scratch('host');
my @DATA = (
    ( map { "data/$_" } qw(ibdata1 system2 ib_logfile0 auto.cnf master.info mysql/user.frm app/t.ibd relay.000002) ),
    'data/#innodb_redo/log', qw(logs/bin.000006 logs/bin.000007 logs/bin.index)
);
my @OTHERS = (
    ( map { "data/$_" } qw(mysqld-auto.cnf server-key.pem dump.sql .ssh/key ssl/ca.pem relay.000002.masterha-1) ),
    qw(logs/bin-3307.000001 logs/error.log)
);
my @COPY   = qw(ibdata1 aria_log.00000001 mysql/user.frm other/t.ibd ssl/db.opt);
my @DONORS = qw(auto.cnf master.info xtrabackup_info donor.000001 server-key.pem);

sub put ( $text, @paths ) {
    for my $path (@paths) {
        make_path( dirname("$TOP/$path") );
        write_file( "host/$path", $text );
    }
    return;
}

sub files () {
    my %content;
    find( { no_chdir => 1, wanted => sub (@) { $content{s{\A\Q$TOP/}{}r} = read_file($_) if -f } }, $TOP );
    return \%content;
}

sub host () {
    remove_tree($TOP);
    put( old  => @DATA );
    put( mine => @OTHERS );
    make_path( "$TOP/data/tmp", "$TOP/data/no_tables" );
    my $datadir = MasterHA::Node::Rebuild::DataDir->new(
        {
            datadir     => "$TOP/data",
            logs        => [ "$TOP/logs/bin", "$TOP/data/relay" ],
            binlog      => "$TOP/logs/bin",
            directories => ["$TOP/data/tmp"],
            tablespaces => ['system2'],
        }
    );
    $datadir->make_room('x');
    put( new => map { "data/.masterha-rebuild/new-x/$_" } @COPY, @DONORS );
    return $datadir;
}

my %FINAL   = ( ( map { $_ => 'mine' } @OTHERS ), map { ( "data/$_" => 'new' ) } @COPY );
my %SWAPPED = (
    %FINAL,
    'logs/bin.000007'               => q{},
    'data/.masterha-rebuild/README' => MasterHA::Node::Rebuild::DataDir->NOTE_TEXT,
    map { s{\Adata/}{data/.masterha-rebuild/old-x/}r =~ s{\Alogs/}{logs/.masterha-old-x/}r => 'old' } @DATA
);
my $is_stopped = sub () { };

my $datadir = host();
is_deeply [ $datadir->obstacles ], [], 'an ordinary directory has no obstacle';
is $datadir->data_bytes,    3 * 8,   'a copy would take its data, but not its logs';
is $datadir->progress('x'), 'ready', 'the copy is ready';
my $before = files();
ok !eval {
    $datadir->swap( 'x', sub () { die "running\n" } );
    1;
}, 'a running server stops the exchange';
ok !eval { $datadir->swap( 'y',    $is_stopped ); 1 }, 'so does a missing copy';
ok !eval { $datadir->swap( '../x', $is_stopped ); 1 }, 'and a name that leads elsewhere';
is_deeply files(), $before, 'with nothing changed';

$datadir->swap( 'x', $is_stopped );
is_deeply files(), \%SWAPPED, "the old data is set aside whole, and what is not the server's stays";
is_deeply [ map { -d "$TOP/data/$_" ? 1 : 0 } qw(tmp no_tables) ], [ 1, 0 ],
    'an empty database goes, and tmpdir does not';
$datadir->swap( 'x', sub () { die "running\n" } );
is_deeply files(), \%SWAPPED, 'a repeat does nothing';
$datadir->remove_placeholder('x');
$datadir->remove_old('x');
is_deeply files(), \%FINAL, 'in the end only the copy is left';

my $cuts = 0;
while (1) {
    $datadir      = host();
    $renames_left = $cuts;
    last if eval { $datadir->swap( 'x', $is_stopped ); 1 };
    my $progress = $datadir->progress('x');
    $datadir->swap( 'x', $is_stopped );
    is_deeply [ $progress, files() ], [ partial => \%SWAPPED ], "cut short after $cuts renames, it goes on";
    $cuts++;
}
$renames_left = -1;
cmp_ok $cuts, '>', scalar @DATA, 'that was tried at every file';

$datadir = host();
put( other => 'data/3307/mysql/user.frm' );
symlink "$TOP/data/app", "$TOP/data/linked" or die "symlink: $!";
is_deeply [ map { s{.*/}{}r } $datadir->obstacles ],
    [ '3307 is the data directory of another server', 'linked is a link to another place' ], 'obstacles are named';
is $datadir->data_bytes, 3 * 9, "a donor's linked database counts with what it holds";
is_deeply [ $datadir->strays ], [], "no file is an operator's";
put( mine => qw(data/mysql/rescued.csv data/mysql/user.MYI) );
is_deeply [ $datadir->strays ], ['mysql/rescued.csv'], 'until one is written beside the tables';
ok !eval { MasterHA::Node::Rebuild::DataDir->new( { datadir => $_ } ) }, "'$_' is no data directory"
    for '/', q{}, 'data';

make_path("$TOP/files");
is $datadir->place_for_clone( "$TOP/files/", 3306 ), "$TOP/files/masterha-clone-3306",
    'a clone arrives in secure_file_priv';
is $datadir->place_for_clone( $_, 3306 ), "$TOP/masterha-clone-3306", "but not in '$_'"
    for q{}, 'NULL', "$TOP/data/tmp";

my $at  = sub ( $number, $pos ) { return { file => "bin.00000$number", pos => $pos } };
my %OWN = ( xtrabackup_binlog_info => "bin.000001\t10\t0-1-5\n" );
#<<<
for my $case (
    [ 'the master', 1, {%OWN}, $at->( 1, 10 ), '0-1-5' ],
    [ 'a replica', 0, { %OWN, xtrabackup_slave_info => "CHANGE MASTER TO MASTER_LOG_FILE='bin.000002', MASTER_LOG_POS=20;\n" }, $at->( 2, 20 ), '0-1-5' ],
    [ 'a replica with GTIDs', 0, { %OWN, xtrabackup_slave_info => "CHANGE MASTER TO master_use_gtid = slave_pos;\n" }, undef, '0-1-5' ],
    [ 'newer names', 1, { mariadb_backup_binlog_info => "bin.000003\t30\t\n" }, $at->( 3, 30 ), undef ],
    [ "a script's word", 0, { %OWN, masterha_position => "bin.000004 40\n" }, $at->( 4, 40 ), undef ],
    [ 'GTIDs alone', 1, { masterha_position => "a:1-5,\nb:1\n" }, undef, 'a:1-5,b:1' ],
    [ 'nothing', 1, {}, undef, undef ],
)
#>>>
{
    my ( $name, $is_from_master, $notes, $position, $gtids ) = @$case;
    remove_tree($TOP);
    put( $notes->{$_}, $_ ) for keys %$notes;
    is_deeply position_of_copy( $TOP, $is_from_master ), { position => $position, gtids => $gtids }, "position: $name";
}

done_testing;
